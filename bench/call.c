/* For interfaces.py: `call MODEL DEVICE SECONDS` times a model of one float input through the C API. It reads the
 * input's bytes, and writes as floats the median call in milliseconds and then the output. */

#include <marquet/marquet.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { most_calls = 1 << 20 };

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e3 * now.tv_sec + 1e-6 * now.tv_nsec;
}

static void require(bool holds, const char* problem) {
  if (holds) return;
  fprintf(stderr, "%s\n", problem != NULL ? problem : marquet_error());
  exit(1);
}

static marquet_tensor allocated(marquet_tensor tensor) {
  tensor.bytes = sizeof(float);
  for (int axis = 0; axis < tensor.rank; ++axis) tensor.bytes *= tensor.shape[axis];
  tensor.data = malloc(tensor.bytes);
  return tensor;
}

static int compare(const void* left, const void* right) {
  const float difference = *(const float*)left - *(const float*)right;
  return (difference > 0) - (difference < 0);
}

int main(int count, char** words) {
  require(count == 4, "usage: call MODEL DEVICE SECONDS");
  marquet_model* model = marquet_load(words[1], &(marquet_options){.device = words[2]});
  require(model != NULL, NULL);
  const marquet_tensor input = allocated(*marquet_input(model, 0));
  marquet_tensor output = allocated(*marquet_output(model, 0));
  require(fread(input.data, input.bytes, 1, stdin) == 1, "the input is too short");

  static float times[most_calls];
  int calls = 0;
  for (const double end = milliseconds() + 1e3 * atof(words[3]); calls < most_calls; ++calls) {
    const double start = milliseconds();
    if (start > end && calls >= 5) break;
    require(marquet_run(model, &input, 1, &output, 1, NULL), NULL);
    times[calls] = milliseconds() - start;
  }
  qsort(times, calls, sizeof(float), compare);
  fwrite(&times[calls / 2], sizeof(float), 1, stdout);
  fwrite(output.data, output.bytes, 1, stdout);
  marquet_free(model);
  return 0;
}
