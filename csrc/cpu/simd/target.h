// Note [Instruction sets]
// Each instruction set has one source file here, which compiles the generic kernels for it. That
// file defines two macros before its first #include:
//   RLE_SIMD_NAMESPACE  a namespace within rle::cpu
//   RLE_SIMD_FEATURES   the processor features to use beyond the baseline, if there are any
// Code between RLE_SIMD_BEGIN and RLE_SIMD_END goes into that namespace, and only that code is
// compiled with those features. Never put an #include between the two.
//
// A flag such as -mavx2 would be unsafe. It applies to every inline function and template that the
// file uses, std:: included, and the linker may keep that copy for portable callers too. Here,
// shared functions are always compiled for the baseline, and kernels can still inline them.
// tools/check_instruction_sets.py verifies this in the machine code.
//
// The reverse is not possible: a baseline function cannot inline a kernel's lambda. So shared
// functions that take one, such as with_width(), are always_inline, which saves a call.
#pragma once

#ifndef RLE_SIMD_NAMESPACE
#define RLE_SIMD_NAMESPACE portable
#endif

// This takes two steps, so that macros in the argument are expanded.
#define RLE_PRAGMA_TEXT(text) _Pragma(#text)
#define RLE_PRAGMA(text) RLE_PRAGMA_TEXT(text)

#if !defined(RLE_SIMD_FEATURES)
#define RLE_PUSH_TARGET
#define RLE_POP_TARGET
#elif defined(__clang__)
#define RLE_PUSH_TARGET \
  RLE_PRAGMA(clang attribute push(__attribute__((target(RLE_SIMD_FEATURES))), apply_to = function))
#define RLE_POP_TARGET RLE_PRAGMA(clang attribute pop)
#else
#define RLE_PUSH_TARGET RLE_PRAGMA(GCC push_options) RLE_PRAGMA(GCC target(RLE_SIMD_FEATURES))
#define RLE_POP_TARGET RLE_PRAGMA(GCC pop_options)
#endif

// The pragmas come last, since GCC 14 drops whatever follows them in a macro.
#define RLE_SIMD_BEGIN                     \
  namespace rle::cpu::RLE_SIMD_NAMESPACE { \
  RLE_PUSH_TARGET
#define RLE_SIMD_END \
  }                  \
  RLE_POP_TARGET
