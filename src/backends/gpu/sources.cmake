set(folder ${CMAKE_CURRENT_LIST_DIR})
marquet_embed(preludes ${folder}/prelude.cuh ${folder}/prelude.cl ${folder}/helpers.cl)
