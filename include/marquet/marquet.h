/* Marquet's C API: load a model and run it. It compiles as C99. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <marquet/export.hpp>

#ifdef __cplusplus
extern "C" {
#endif

/* A compiled model. Many threads may use it at once. */
typedef struct marquet_model marquet_model;

/* All zeros stands for the defaults. */
typedef struct marquet_options {
  const char* device;    /* "auto", "cpu", "cuda[:N]", "opencl[:N]", "reference", or a list such as "opencl,cpu". */
  const char* precision; /* "model", "fp16" or "bf16". */
  int threads;
  bool tune;
  bool no_optimize;
  int64_t memory_limit; /* In bytes. */
} marquet_options;

/* A row-major tensor, or with no data the description of an input or output. */
typedef struct marquet_tensor {
  const char* name;
  const char* dtype;    /* NumPy's name for the element type, such as "float32". */
  int rank;             /* In a description, -1 if it is unknown. */
  const int64_t* shape; /* In a description, -1 stands for an extent that is chosen at each run. */
  void* data;           /* A host pointer, or if `on_device` is set a CUdeviceptr or a cl_mem. */
  size_t bytes;
  bool on_device;
  void* owner; /* Set in the outputs that a run allocates, for marquet_release. */
} marquet_tensor;

MARQUET_API const char* marquet_version(void);
/* Why this thread's latest failed call failed. The text lasts until its next failure. */
MARQUET_API const char* marquet_error(void);

/* An ONNX or .marquet file, or the contents of one. `options` may be NULL. Both return NULL on failure. */
MARQUET_API marquet_model* marquet_load(const char* path, const marquet_options* options);
MARQUET_API marquet_model* marquet_load_bytes(const void* contents, size_t bytes, const marquet_options* options);
MARQUET_API void marquet_free(marquet_model* model);

/* Descriptions, which last as long as the model. Both return NULL past the last. */
MARQUET_API const marquet_tensor* marquet_input(const marquet_model* model, size_t position);
MARQUET_API const marquet_tensor* marquet_output(const marquet_model* model, size_t position);

/* Runs the model, and returns false on failure. Tensors go by name. An output that has data is written in place; one
 * that has only a name is filled in, and must then be released. `queue` is NULL, or a CUstream or cl_command_queue
 * whose earlier work the run follows. */
MARQUET_API bool marquet_run(const marquet_model* model, const marquet_tensor* inputs, size_t input_count,
                             marquet_tensor* outputs, size_t output_count, void* queue);
/* Frees an output that a run allocated, and leaves it with only its name. Any other tensor stays as it is. */
MARQUET_API void marquet_release(marquet_tensor* tensor);

#ifdef __cplusplus
}
#endif
