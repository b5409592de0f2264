/* The cards of the stand-in driver, shared by its CUDA and NVML libraries. It is not a GPU: no
 * kernel runs. XLA's real allocator does, so it is an oracle for the pool and for nothing else.
 *
 *   STAND_IN_CARDS   how many cards there are (1)
 *   STAND_IN_TAKEN   MiB that a stranger holds on each card, as in "500,13000"
 *   STAND_IN_TOTAL   bytes on each card (an RTX 4090's)
 *   STAND_IN_MACHINE processes with the same value share their cards
 */
#define _GNU_SOURCE
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIB (1ULL << 20)
#define CARD_NAME "NVIDIA GeForce RTX 4090"
#define MOST_CARDS 8
typedef unsigned long long bytes;

static const char *setting(const char *name, const char *otherwise) {
  return getenv(name) ? getenv(name) : otherwise;
}
static int card_count(void) { return atoi(setting("STAND_IN_CARDS", "1")); }
static bytes card_total(void) { return strtoull(setting("STAND_IN_TOTAL", "25250627584"), 0, 10); }

static bytes taken_by_stranger(int card) {
  const char *rest = setting("STAND_IN_TAKEN", "");
  for (; card > 0 && rest; card--) rest = strchr(rest, ',') ? strchr(rest, ',') + 1 : 0;
  return rest ? strtoull(rest, 0, 10) * MIB : 0;
}

/* A process's use of a card is the size of an empty file in memory, which goes when it does. */
static void account_name(char *name, size_t size, int card) {
  snprintf(name, size, "stand-in %s card %d.", setting("STAND_IN_MACHINE", ""), card);
}

static bytes card_free(int card) {
  bytes used = taken_by_stranger(card);
  char name[128], target[256];
  glob_t found;
  account_name(name, sizeof name, card);
  if (glob("/proc/[0-9]*/fd/8[0-9][0-9]", GLOB_NOSORT, 0, &found) == 0) {
    for (size_t i = 0; i < found.gl_pathc; i++) {
      struct stat status;
      ssize_t length = readlink(found.gl_pathv[i], target, sizeof target - 1);
      target[length > 0 ? length : 0] = 0;
      if (strstr(target, name) && stat(found.gl_pathv[i], &status) == 0) used += status.st_size;
    }
    globfree(&found);
  }
  return used < card_total() ? card_total() - used : 0;
}
