/* Preloaded into a real server, to put it in step with a world.
 *
 * It gives the server the world's clock, and seeded randomness and process ids. A process that
 * serves clients runs only when it is given a turn, which lasts until it would wait in epoll_wait.
 * `instance.py` is the other side.
 *
 * A program that a setup function starts gets only the date and the randomness.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define FIRST_PID 5000000 /* Above any real one. */
#define SESSIONS 65536
#define MILLION 1000000
#define NEVER INT64_MAX
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int64_t now, alarm_at = NEVER; /* In microseconds. */
static uint64_t seed, entropy;
static struct sockaddr_un turns = {.sun_family = AF_UNIX};
static int gate = -1, has_run, has_accepted, sessions, forks_sessions, is_setup;
static pid_t own_pid, *real_pids; /* The table is shared by all of the server's processes. */

static void await_turn(void) {
  ssize_t got;
  while ((got = read(gate, &now, sizeof now)) < 0 && errno == EINTR) {}
  if (got != sizeof now) _exit(1);
}

static void join_turns(void) {
  if (!turns.sun_path[0]) return;
  gate = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(gate, (struct sockaddr *)&turns, sizeof turns)) _exit(1);
  await_turn();
}

__attribute__((constructor)) static void begin(int count, char **words) {
  const char *path = getenv("WORLDLINE_TURNS");
  now = atoll(getenv("WORLDLINE_NOW"));
  entropy = seed = atoll(getenv("WORLDLINE_SEED"));
  if ((is_setup = getenv("WORLDLINE_SETUP") != NULL)) {
    for (int at = 1; at < count; at++) { /* Two programs must not draw the same UUIDs. */
      if (strstr(words[at], "@127.0.0.1:")) continue; /* The server's URL differs in each run. */
      for (char *letter = words[at]; *letter; letter++) entropy = entropy * 31 + *letter;
    }
    return;
  }
  forks_sessions = getenv("WORLDLINE_FORKS") != NULL;
  real_pids = mmap(NULL, SESSIONS * sizeof(pid_t), PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  strncpy(turns.sun_path, path ? path : "", sizeof turns.sun_path - 1);
  unsetenv("LD_PRELOAD");
  prctl(PR_SET_PDEATHSIG, SIGQUIT);
  if (!forks_sessions) {
    own_pid = FIRST_PID;
    real_pids[0] = syscall(SYS_getpid);
    join_turns();
  }
}

/* Turns. A report says whether the process did anything, and when it must next run. */

int epoll_wait(int queue, struct epoll_event *events, int most, int milliseconds) {
  if (gate < 0 || !milliseconds) return epoll_pwait(queue, events, most, milliseconds, NULL);
  for (int64_t since = now;; await_turn()) {
    int ready = epoll_pwait(queue, events, most, 0, NULL);
    if (ready || alarm_at <= now || now != since) {
      has_run = 1;
      if (ready) return ready;
      if (alarm_at <= now) alarm_at = NEVER, raise(SIGALRM);
      return errno = EINTR, -1; /* The caller then works out what is left of its timeout. */
    }
    int64_t timeout = milliseconds < 0 ? NEVER : now + milliseconds * (int64_t)1000;
    int64_t report[2] = {has_run, timeout < alarm_at ? timeout : alarm_at};
    has_run = 0;
    if (write(gate, report, sizeof report) != sizeof report) _exit(1);
  }
}

int setitimer(__itimer_which_t which, const struct itimerval *timer, struct itimerval *old) {
  if (gate < 0 || which != ITIMER_REAL) return syscall(SYS_setitimer, which, timer, old);
  int64_t wait = timer->it_value.tv_sec * (int64_t)MILLION + timer->it_value.tv_usec;
  alarm_at = wait ? now + wait : NEVER;
  return 0;
}

/* Clocks */

int clock_gettime(clockid_t clock, struct timespec *out) {
  if (is_setup && clock != CLOCK_REALTIME && clock != CLOCK_REALTIME_COARSE)
    return syscall(SYS_clock_gettime, clock, out);
  *out = (struct timespec){now / MILLION, now % MILLION * 1000};
  return 0;
}

int gettimeofday(struct timeval *restrict out, void *restrict zone) {
  *out = (struct timeval){now / MILLION, now % MILLION};
  return 0;
}

time_t time(time_t *out) { return out ? *out = now / MILLION : now / MILLION; }

int getrusage(__rusage_who_t who, struct rusage *out) { return *out = (struct rusage){0}, 0; }

/* Randomness, from SplitMix64 */

static uint64_t draw(void) {
  uint64_t bits = entropy += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

ssize_t getrandom(void *out, size_t size, unsigned flags) {
  for (size_t at = 0; at < size; at++) ((unsigned char *)out)[at] = draw();
  return size;
}

int RAND_bytes(unsigned char *out, int size) { return getrandom(out, size, 0), 1; }
int RAND_status(void) { return 1; }
int RAND_poll(void) { return 1; }

/* A server that learns of the processor's own clock would read that, past this library. The size
 * of a process differs between runs. */
static const char *steady(const char *path) {
  if (path && (!strcmp(path, "/proc/cpuinfo") || !strcmp(path, "/proc/self/stat"))) return "/dev/null";
  return path && !strcmp(path, "/dev/urandom") ? "/dev/zero" : path;
}

FILE *fopen(const char *path, const char *mode) { return REAL(fopen)(steady(path), mode); }
FILE *fopen64(const char *path, const char *mode) { return REAL(fopen64)(steady(path), mode); }

int open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int); /* The kernel ignores it unless a file is created. */
  va_end(rest);
  return openat(AT_FDCWD, is_setup ? path : steady(path), flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));

/* Process ids. A child that is forked for a client is a session, and is numbered in order. */

int accept(int listener, __SOCKADDR_ARG address, socklen_t *restrict size) {
  if (forks_sessions) has_accepted = 1, entropy = seed + ++sessions, entropy = draw();
  return accept4(listener, address, size, 0);
}

pid_t fork(void) {
  int is_session = has_accepted;
  pid_t child = REAL(fork)(), number = FIRST_PID + sessions % SESSIONS;
  has_accepted = 0;
  if (!child && gate >= 0) close(gate), gate = -1, own_pid = 0;
  if (!is_session || child < 0) return child;
  real_pids[number - FIRST_PID] = child ? child : syscall(SYS_getpid);
  if (child) return number;
  own_pid = number;
  join_turns();
  return 0;
}

pid_t getpid(void) { return own_pid ? own_pid : syscall(SYS_getpid); }

int kill(pid_t pid, int number) {
  if (real_pids && abs(pid) >= FIRST_PID) {
    pid_t real = abs(pid) < FIRST_PID + SESSIONS ? real_pids[abs(pid) - FIRST_PID] : 0;
    if (!real) return errno = ESRCH, -1;
    pid = pid < 0 ? -real : real;
  }
  return syscall(SYS_kill, pid, number);
}

pid_t waitpid(pid_t pid, int *status, int options) {
  pid_t child = syscall(SYS_wait4, pid, status, options, NULL);
  for (int at = 1; child > 0 && at <= sessions && at < SESSIONS; at++)
    if (real_pids[at] == child) return real_pids[at] = 0, FIRST_PID + at;
  return child;
}
