/* Stands in for the vendors' profilers, and prints the markers that it hears of. */
#include <stdio.h>

int roctxRangePushA(const char* name) { return printf("roctx %s\n", name); }
int roctxRangePop(void) { return puts("roctx pop"); }

static int push(const char* name) { return printf("nvtx %s\n", name); }
static int pop(void) { return puts("nvtx pop"); }

/* The numbers and the table of NVTX's nvtxTypes.h. */
enum { CALLBACKS = 1, CORE = 1, RANGE_PUSH_A = 9, RANGE_POP = 11 };
typedef void (*Function)(void);
struct Callbacks {
  size_t size;
  int (*functions_of)(int module, Function*** table, unsigned* count);
};

int InitializeInjectionNvtx2(const void* (*table_of)(unsigned)) {
  const struct Callbacks* const callbacks = table_of(CALLBACKS);
  Function** table;
  unsigned count;
  if (!callbacks->functions_of(CORE, &table, &count)) return 0;
  *table[RANGE_PUSH_A] = (Function)push;
  *table[RANGE_POP] = (Function)pop;
  return 1;
}
