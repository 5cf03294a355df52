#pragma once

#include <stddef.h>

/* ---- Dynamic loading and virtual address reservation, per operating system -------------------------------------- */

#ifdef _WIN32
#include <windows.h>

#define NNK__CL_CALLING_CONVENTION __stdcall
static const char *const nnk__cl_library_paths[] = {"OpenCL.dll"};

typedef FARPROC nnk__cl_symbol;

/* The working directory is not searched. */
static void *nnk__cl_load_library(const char *path) {
    return LoadLibraryExA(path, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

static nnk__cl_symbol nnk__cl_find_symbol(void *library, const char *name) {
    return GetProcAddress((HMODULE)library, name);
}

static void *nnk__cl_reserve_addresses(size_t bytes) { return VirtualAlloc(NULL, bytes, MEM_RESERVE, PAGE_NOACCESS); }
static void nnk__cl_release_addresses(void *address, size_t bytes) {
    (void)bytes;
    VirtualFree(address, 0, MEM_RELEASE);
}

#else
#include <dlfcn.h>
#include <sys/mman.h>
#if defined(__linux__) && !defined(MAP_ANONYMOUS) /* glibc hides it in strict ISO C. */
#include <linux/mman.h>
#endif

#define NNK__CL_CALLING_CONVENTION

#if defined(__APPLE__)
static const char *const nnk__cl_library_paths[] = {"/System/Library/Frameworks/OpenCL.framework/OpenCL"};
#elif defined(__ANDROID__)
#ifdef __LP64__
#define NNK__CL_VENDOR_PATHS(name) "/vendor/lib64/" name, "/system/vendor/lib64/" name
#else
#define NNK__CL_VENDOR_PATHS(name) "/vendor/lib/" name, "/system/vendor/lib/" name
#endif
static const char *const nnk__cl_library_paths[] = {"libOpenCL.so", NNK__CL_VENDOR_PATHS("libOpenCL.so"),
                                                    "libGLES_mali.so", NNK__CL_VENDOR_PATHS("egl/libGLES_mali.so"),
                                                    NNK__CL_VENDOR_PATHS("libPVROCL.so")};
#else
static const char *const nnk__cl_library_paths[] = {"libOpenCL.so.1", "libOpenCL.so"};
#endif

typedef void *nnk__cl_symbol;

static void *nnk__cl_load_library(const char *path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL); }
static nnk__cl_symbol nnk__cl_find_symbol(void *library, const char *name) { return dlsym(library, name); }

static void *nnk__cl_reserve_addresses(size_t bytes) {
    void *address = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return address == MAP_FAILED ? NULL : address;
}

static void nnk__cl_release_addresses(void *address, size_t bytes) { munmap(address, bytes); }
#endif
