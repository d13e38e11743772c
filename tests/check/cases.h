// Each case is a program of its own, which the variable CASE names. It has a mistake unless `fixed`
// is set. The lines that a report must name end in the kind of finding.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int fixed, me;
static const char *wanted;
static void (*chosen)(void);

#define FIX(...) do { if (fixed) { __VA_ARGS__; } } while (0)
#define CASE(NAME, PES)                                          \
  static void NAME(void);                                        \
  __attribute__((constructor)) static void offer_##NAME(void) {  \
    wanted = getenv("CASE");                                     \
    if (wanted && strcmp(wanted, #NAME) == 0) chosen = NAME;     \
  }                                                              \
  static void NAME(void)

// Keeps a load from being optimised away.
#define USE(value) __asm__ volatile("" : : "r"(value))
