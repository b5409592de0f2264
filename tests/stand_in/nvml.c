/* The stand-in's libnvidia-ml.so.1. NVML_CASE picks what goes wrong, or an unusual machine. */
#include "cards.h"

#define RESERVED (512 * MIB)
#define MIG_HANDLE ((void *)100)
enum { OK, INVALID = 2, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, NOT_LOADED = 9 };
enum { LOST = 15, MISMATCH = 18 };
typedef struct { bytes total, free, used; } memory;
typedef struct { unsigned version; bytes total, reserved, free, used; } memory_v2;
typedef struct { unsigned pid; bytes used; unsigned gpu_instance, compute_instance; } process;

static int is(const char *name) { return !strcmp(setting("NVML_CASE", ""), name); }
static int index_of(void *card) { return (size_t)card - 1; }

int nvmlInitWithFlags(unsigned flags) {
  return is("not-loaded") ? NOT_LOADED : is("mismatch") ? MISMATCH : is("no-permission") ? NO_PERMISSION : OK;
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in"; }
int nvmlSystemGetDriverVersion(char *version, unsigned size) { snprintf(version, size, "580.65.06"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = card_count(); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **card) {
  *card = (void *)(size_t)(index + 1);
  return is("lost") && index == 1 ? LOST : OK;
}
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, void **card) {
  return nvmlDeviceGetHandleByIndex_v2(strtol(bus + 5, 0, 16) - 1, card);
}
int nvmlDeviceGetHandleByUUID(const char *uuid, void **card) {
  if (!strcmp(uuid, "MIG-slice")) { *card = MIG_HANDLE; return OK; }
  return strncmp(uuid, "GPU-", 4) ? NOT_FOUND : nvmlDeviceGetHandleByIndex_v2(uuid[4] - 'a', card);
}
int nvmlDeviceGetName(void *card, char *name, unsigned size) {
  snprintf(name, size, is("unified") ? "NVIDIA GB10" : card == MIG_HANDLE ? "MIG 1g.10gb" : CARD_NAME);
  return OK;
}
int nvmlDeviceGetUUID(void *card, char *uuid, unsigned size) {
  if (card == MIG_HANDLE) snprintf(uuid, size, "MIG-slice");
  else snprintf(uuid, size, "GPU-%c-0000", 'a' + index_of(card));
  return OK;
}
int nvmlDeviceGetMemoryInfo(void *card, memory *out) {
  bytes total = card == MIG_HANDLE ? 10240 * MIB : card_total() + RESERVED;
  bytes free = card == MIG_HANDLE ? 10000 * MIB : card_free(index_of(card));
  *out = (memory){total, free, total - free};
  return is("unified") || is("no-figures") ? NOT_SUPPORTED : OK;
}
#ifndef OLD_DRIVER
int nvmlDeviceGetMemoryInfo_v2(void *card, memory_v2 *out) {
  memory plain;
  int result = nvmlDeviceGetMemoryInfo(card, &plain);
  bytes reserved = card == MIG_HANDLE ? 0 : RESERVED;
  *out = (memory_v2){out->version, plain.total, reserved, plain.free, plain.used - reserved};
  return result;
}
int nvmlDeviceGetComputeRunningProcesses_v3(void *card, unsigned *count, process *out) {
  bytes taken = card == MIG_HANDLE ? 0 : taken_by_stranger(index_of(card));
  *count = taken > 0;
  if (!taken) return OK;
  if (!out) return TOO_SMALL;
  out->pid = 4242;
  out->used = is("wsl") ? ~0ULL : is("container") ? 0 : taken;
  return OK;
}
#endif
int nvmlDeviceGetComputeMode(void *card, int *mode) { *mode = is("exclusive") ? 3 : 0; return OK; }
