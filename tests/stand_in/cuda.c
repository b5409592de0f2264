/* The stand-in's CUDA driver, runtime and libraries. `build.py` adds a stub for every other call.
 * A read from the device gives bytes of STAND_IN_FILL (0). Brax's assertions need 1.
 * A read of 8 bytes is always 0, since the autotuner counts its mismatches in one. */
#include "cards.h"

#include <pthread.h>
#include <search.h>
#include <sys/mman.h>

#define CONTEXT (300 * MIB)
#define PAGE (2 * MIB)
#define VERSION (CUDA_MAJOR * 1000 + 90)
enum { OK, OUT_OF_MEMORY = 2, NO_DEVICE = 100 };

/* Devices. CUDA_VISIBLE_DEVICES maps an ordinal to a card, by index or by UUID. */

static int visible(int *cards) {
  int count = 0;
  const char *entry = getenv("CUDA_VISIBLE_DEVICES");
  if (!entry) for (; count < card_count(); count++) cards[count] = count;
  for (; entry && *entry; entry = strchr(entry, ',') ? strchr(entry, ',') + 1 : 0)
    cards[count++] = strncmp(entry, "GPU-", 4) ? atoi(entry) : entry[4] - 'a';
  return count;
}
static int card_of(int ordinal) { int cards[MOST_CARDS]; visible(cards); return cards[ordinal]; }

int cuDeviceGetCount(int *count) { int cards[MOST_CARDS]; *count = visible(cards); return OK; }
int cudaGetDeviceCount(int *count) { return cuDeviceGetCount(count); }
int cuInit(unsigned flags) { int count; cuDeviceGetCount(&count); return count ? OK : NO_DEVICE; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return OK; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, CARD_NAME); return OK; }
int cuDeviceGetPCIBusId(char *bus, int size, int device) {
  snprintf(bus, size, "0000:%02x:00.0", card_of(device) + 1);
  return OK;
}
int cuDeviceTotalMem_v2(size_t *total, int device) { *total = card_total(); return OK; }
int cuDeviceCanAccessPeer(int *can, int device, int peer) { *can = 0; return OK; }

/* By CUdevice_attribute. */
static const int ATTRIBUTES[256] = {
    [1] = 1024, [2] = 1024, [3] = 1024, [4] = 64,  /* threads in a block */
    [5] = 2147483647, [6] = 65535, [7] = 65535,    /* blocks in a grid */
    [8] = 49152, [81] = 102400, [97] = 101376,     /* shared memory */
    [12] = 65536, [82] = 65536,                    /* registers */
    [10] = 32, [16] = 128, [39] = 1536, [106] = 24, /* warps and SMs */
    [13] = 2520000, [36] = 10501000, [37] = 384,   /* clocks and the bus */
    [38] = 75497472, [75] = 8, [76] = 9,           /* L2 and the capability */
    [102] = 1, [115] = 1,                          /* virtual memory and memory pools */
};
int cuDeviceGetAttribute(int *value, int which, int device) { *value = ATTRIBUTES[which & 255]; return OK; }

/* A context is its ordinal plus one. */

static __thread void *current;
static int current_ordinal(void) { return current ? (size_t)current - 1 : 0; }
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bytes held[MOST_CARDS];

static void charge(int ordinal, long long size) {
  int descriptor = 800 + ordinal;
  if (!held[ordinal]) {
    char name[128];
    account_name(name, sizeof name, card_of(ordinal));
    int made = memfd_create(name, MFD_CLOEXEC);
    dup3(made, descriptor, 02000000);
    close(made);
    held[ordinal] = CONTEXT;
  }
  if (ftruncate(descriptor, held[ordinal] += size)) abort();
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
  pthread_mutex_lock(&lock);
  charge(device, 0);
  pthread_mutex_unlock(&lock);
  *context = (void *)(size_t)(device + 1);
  return OK;
}
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *flags = *active = 0; return OK; }
int cuCtxGetCurrent(void **context) { *context = current; return OK; }
int cuCtxSetCurrent(void *context) { current = context; return OK; }
int cuCtxGetDevice(int *device) { *device = current_ordinal(); return OK; }
int cuCtxGetStreamPriorityRange(int *least, int *most) { *least = 0; *most = -1; return OK; }

/* Memory is address space that nothing touches. Addresses rise, so that runs are alike. */

typedef struct { char *start; size_t size; int ordinal; } block;
static void *blocks;
static char *next_address;

static int compare(const void *a, const void *b) {
  const block *x = a, *y = b;
  return x->start + x->size <= y->start ? -1 : y->start + y->size <= x->start;
}
static block *block_at(void *address) {
  block **found = tfind(&(block){address, 1}, &blocks, compare);
  return found ? *found : 0;
}
static void *reserve(size_t size) {
  return mmap(0, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
  *free = card_free(card_of(current_ordinal()));
  *total = card_total();
  return OK;
}
static int take(size_t size) {
  pthread_mutex_lock(&lock);
  int fits = size <= card_free(card_of(current_ordinal()));
  if (fits) charge(current_ordinal(), size);
  pthread_mutex_unlock(&lock);
  return fits ? OK : OUT_OF_MEMORY;
}
static void give_back(block taken) {
  pthread_mutex_lock(&lock);
  charge(taken.ordinal, -(long long)taken.size);
  pthread_mutex_unlock(&lock);
}
int cuMemAddressReserve(void **address, size_t size) {
  block *made = malloc(sizeof *made);
  pthread_mutex_lock(&lock);
  if (!next_address) next_address = (char *)(((size_t)reserve(1ULL << 44) | (PAGE - 1)) + 1);
  *made = (block){*address = next_address, size ? size : 1, current_ordinal()};
  next_address += (size / PAGE + 2) * PAGE;
  tsearch(made, &blocks, compare);
  pthread_mutex_unlock(&lock);
  return OK;
}
static block forget(void *address) {
  pthread_mutex_lock(&lock);
  block *found = block_at(address), copy = found ? *found : (block){0};
  if (found) tdelete(found, &blocks, compare);
  pthread_mutex_unlock(&lock);
  free(found);
  return copy;
}
int cuMemAddressFree(void *address) { forget(address); return OK; }
int cuMemAlloc_v2(void **address, size_t size) { return take(size) ? OUT_OF_MEMORY : cuMemAddressReserve(address, size); }
int cuMemFree_v2(void *address) { give_back(forget(address)); return OK; }

/* From jax 0.10, XLA takes the memory and its addresses in separate calls. */
int cuMemGetAllocationGranularity(size_t *size) { *size = PAGE; return OK; }
int cuMemCreate(block **handle, size_t size) {
  if (take(size)) return OUT_OF_MEMORY;
  *(*handle = malloc(sizeof(block))) = (block){0, size, current_ordinal()};
  return OK;
}
int cuMemRelease(block *handle) { give_back(*handle); free(handle); return OK; }

int cuPointerGetAttribute(void *value, int which, void *address) {
  pthread_mutex_lock(&lock);
  block range = block_at(address) ? *block_at(address) : (block){0, 0, current_ordinal()};
  int ordinal = range.ordinal;
  pthread_mutex_unlock(&lock);
  if (which == 1) *(size_t *)value = ordinal + 1; /* its context */
  if (which == 2) *(int *)value = 2;              /* device memory */
  if (which == 11 || which == 12) {               /* the range that holds it */
    if (!range.start) return 1;
    *(size_t *)value = which == 11 ? (size_t)range.start : range.size;
  }
  if (which == 9) *(int *)value = ordinal;
  return OK;
}
int cuMemHostAlloc(void **address, size_t size, unsigned flags) { *address = reserve(size); return OK; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) {
  memset(to, size == 8 ? 0 : atoi(setting("STAND_IN_FILL", "0")), size);
  return OK;
}
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size, void *stream) { return cuMemcpyDtoH_v2(to, from, size); }

/* CUDA's own pool, for cuda_async. It keeps nothing that was freed. */

static bytes release_threshold;
int cuMemPoolSetAttribute(void *pool, int which, bytes *value) { if (which == 4) release_threshold = *value; return OK; }
int cuMemPoolGetAttribute(void *pool, int which, bytes *value) { *value = which == 4 ? release_threshold : 0; return OK; }
int cuMemAllocFromPoolAsync(void **address, size_t size, void *pool, void *stream) {
  if (getenv("STAND_IN_LOG")) fprintf(stderr, "stand-in: %zu bytes from CUDA's pool\n", size);
  return cuMemAlloc_v2(address, size);
}
int cuMemFreeAsync(void *address, void *stream) { return cuMemFree_v2(address); }

/* Calls that only have to hand out something. */

static size_t handles = 4096;
#define MAKES_HANDLE(call) \
  int call(size_t *handle) { *handle = __atomic_add_fetch(&handles, 64, __ATOMIC_RELAXED); return OK; }
MAKES_HANDLE(cuStreamCreate) MAKES_HANDLE(cuStreamCreateWithPriority) MAKES_HANDLE(cuEventCreate)
MAKES_HANDLE(cuModuleLoadData) MAKES_HANDLE(cuModuleLoadDataEx) MAKES_HANDLE(cuModuleLoadFatBinary)
MAKES_HANDLE(cuModuleGetFunction) MAKES_HANDLE(cudaGetFuncBySymbol)
MAKES_HANDLE(cuDeviceGetDefaultMemPool) MAKES_HANDLE(cuMemPoolCreate)
MAKES_HANDLE(cublasCreate_v2) MAKES_HANDLE(cublasLtCreate) MAKES_HANDLE(cudnnCreate) MAKES_HANDLE(cusolverDnCreate)

#define GIVES(call, type, value) int call(type *result) { *result = value; return OK; }
GIVES(cuDriverGetVersion, int, VERSION) GIVES(cudaDriverGetVersion, int, VERSION)
GIVES(cudaRuntimeGetVersion, int, VERSION) GIVES(cuFuncGetAttribute, int, 0)
GIVES(cuEventElapsedTime, float, 1) GIVES(cuEventElapsedTime_v2, float, 1)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, 2)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 2)

int cuStreamIsCapturing(void *stream, int *capturing) { *capturing = 0; return OK; }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) { function(data); return OK; }
int cuModuleGetGlobal_v2(void **address, size_t *size, void *module, const char *name) {
  static char *constants;
  if (!constants) constants = reserve(1ULL << 34);
  if (address) *address = constants;
  if (size) *size = 1ULL << 34;
  return OK;
}
int cuGetErrorName(int error, const char **name) {
  *name = error == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : error == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN";
  return OK;
}
int cuGetErrorString(int error, const char **text) { *text = error == OUT_OF_MEMORY ? "out of memory" : "failed"; return OK; }
void *__cudaRegisterFatBinary(void *binary) { return &handles; }
int cublasGetProperty(int part, int *value) { *value = part == 0 ? CUDA_MAJOR : 9; return OK; }
int cudnnGetProperty(int part, int *value) { *value = part == 0 ? 9 : 99; return OK; }
size_t cudnnGetVersion(void) { return 99999; }
