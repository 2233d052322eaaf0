# A toolchain file for 64-bit Arm Linux, with Debian's or Ubuntu's g++-aarch64-linux-gnu.
# MARQUET_ROOT is a folder that holds the board's libraries, as aarch64_libraries.sh makes one.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES MARQUET_ROOT)

set(CMAKE_FIND_ROOT_PATH ${MARQUET_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

set(libraries ${MARQUET_ROOT}/usr/lib/aarch64-linux-gnu:${MARQUET_ROOT}/lib/aarch64-linux-gnu)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${libraries})
set(ENV{PKG_CONFIG_LIBDIR} ${MARQUET_ROOT}/usr/lib/aarch64-linux-gnu/pkgconfig:${MARQUET_ROOT}/usr/share/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${MARQUET_ROOT})
