# Only cuda.h is needed to build, from the toolkit or from NVIDIA's Python package. Without it, kernels can still be
# generated, but the back end finds no devices and says why.
set(folder ${CMAKE_CURRENT_LIST_DIR})
marquet_embed(cuda_templates ${folder}/launch.cuh ${folder}/tiles.cuh ${folder}/products.cuh ${folder}/ring.cuh
              ${folder}/relay.cuh ${folder}/sums.cuh ${folder}/attention.cuh)
marquet_optimize(${folder}/packing.cpp)

if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                  OUTPUT_VARIABLE nvidia_packages ERROR_QUIET)
endif()
find_path(CUDA_HEADERS cuda.h HINTS ${nvidia_packages} ENV CUDA_HOME PATHS /usr/local/cuda
          PATH_SUFFIXES cu13/include include)
if(CUDA_HEADERS)
  target_include_directories(marquet_objects SYSTEM PRIVATE ${CUDA_HEADERS})
  set(left_out not_built)
else()
  set(left_out chain compile context device driver executable ferry pool tune)
endif()
foreach(name IN LISTS left_out)
  set_source_files_properties(${folder}/${name}.cpp PROPERTIES HEADER_FILE_ONLY ON)
endforeach()
