/* Runs a grid of CUDA threads as coroutines, in an order that a seed decides.

   Each warp runs as far as it can before the next gets a turn, so a missing barrier shows. A few blocks are
   resident at once, so waits between blocks really wait. Every access is checked against the live arrays. */
#undef _FORTIFY_SOURCE /* its longjmp refuses to change stacks */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

typedef uint64_t u64;
typedef uint32_t u32;
enum { RESIDENT = 4, MOST_THREADS = 1024, STACK = 1 << 20, SHARED = 48 << 10, POISON = 0xCD, PATIENCE = 20000 };
enum { READY, POLLING, IN_EXCHANGE, AT_BARRIER, DONE };
enum { LOAD, STORE, POLL, POST, REDUCE, SHUFFLE, BALLOT, REDUX, WARP_BARRIER, WIDEN, NARROW, TOUCH, TRAP, EXIT, MATCH, MOVE, NOTHING, SWAP };
enum { ADD, MIN, MAX, AND, OR, XOR };

typedef struct { u64 start, size; } Region;
typedef struct { jmp_buf start, paused; int has_stack, is_new, state, kind; u32 mask, offered, seen[32]; } Thread;
typedef struct { Thread threads[MOST_THREADS]; char shared[SHARED]; char *stacks; int number, alive; } Block;

static Block blocks[RESIDENT], *block;
static Thread *self;
static jmp_buf scheduler;
static void (*kernel)(u64 *);
static u64 *arguments, random_state, idle_rounds;
static Region *regions, *shared;
static int region_count, shared_count, *shape, thread_count;
char message[512], printed[512];

static u32 draw(u32 below) { return ((random_state = random_state * 6364136223846793005u + 1) >> 33) % below; }
static int thread_number(void) { return self - block->threads; }

/* swapcontext makes a system call for each switch, so a context only gives a thread its stack, once. */
static void pause_as(int state) {
    self->state = state;
    if (!_setjmp(self->paused)) _longjmp(scheduler, 1);
}

static void fail(const char *format, ...) {
    va_list rest;
    va_start(rest, format);
    vsnprintf(message + sprintf(message, "block %d, thread %d: ", block->number, thread_number()), 400, format, rest);
    pause_as(DONE);
}

static void check(Region *among, int count, u64 address, u64 size, u64 alignment) {
    if (address % alignment) fail("misaligned access of %d bytes", (int)size);
    for (int k = 0; k < count; k++)
        if (address >= among[k].start && address + size <= among[k].start + among[k].size) return;
    fail("%s access of %d bytes out of bounds", among == shared ? "shared" : "global", (int)size);
}

void emulator_check_shared(u64 address) { check(shared, shared_count, address, 1, 1); }
_Bool emulator_is_shared(u64 address) {
    for (int k = 0; k < shared_count; k++)
        if (address - shared[k].start < shared[k].size) return 1;
    return 0;
}
_Bool emulator_is_global(u64 address) { return !emulator_is_shared(address) && address - (u64)block->stacks >= (u64)STACK * MOST_THREADS; }
void emulator_barrier(void) { pause_as(AT_BARRIER); }
int emulator_print(char *text, char *unused) { return snprintf(printed, sizeof printed, "%s", text); }

/* 0 to 11: tid, ntid, ctaid and nctaid, each x, y and z. `shape` holds the block's sides and then the grid's. */
int emulator_special(int which) {
    int *sides = shape + which / 6 * 3, axis = which % 3, number = which < 6 ? thread_number() : block->number;
    for (int k = 0; k < axis; k++) number /= sides[k];
    return which / 3 % 2 ? sides[axis] : number % sides[axis];
}

static void exchange(int kind, u32 mask, u32 offered) {
    if (!(mask >> thread_number() % 32 & 1)) fail("the mask %08x leaves out its own lane", mask);
    self->kind = kind, self->mask = mask, self->offered = offered;
    pause_as(IN_EXCHANGE);
}

static int release_exchange(Thread *warp, int lanes, Thread *first) {
    for (int k = 0; k < 32; k++)
        if (first->mask >> k & 1 && (k >= lanes || warp[k].state != IN_EXCHANGE || warp[k].mask != first->mask || warp[k].kind != first->kind))
            return 0;
    u32 seen[32], mask = first->mask;
    for (int k = 0; k < 32; k++) seen[k] = mask >> k & 1 ? warp[k].offered : POISON * 0x01010101u;
    for (int k = 0; k < lanes; k++)
        if (mask >> k & 1) memcpy(warp[k].seen, seen, sizeof seen), warp[k].state = READY;
    return 1;
}

#define COMBINE(T, op, a, b) (op == ADD ? (T)(a) + (T)(b) : op == MIN ? ((T)(a) < (T)(b) ? a : b) : op == MAX ? ((T)(a) > (T)(b) ? a : b) : op == AND ? (a) & (b) : op == OR ? (a) | (b) : (a) ^ (b))

static u64 combine(int op, int letter, int size, u64 a, u64 b) {
    if (letter == 'f' && size == 4) *(float *)&a += *(float *)&b;
    else if (letter == 'f') *(double *)&a += *(double *)&b;
    else if (letter == 's') a = size == 4 ? COMBINE(int32_t, op, a, b) : COMBINE(int64_t, op, a, b);
    else a = size == 4 ? COMBINE(u32, op, a, b) : COMBINE(u64, op, a, b);
    return a;
}

/* One PTX instruction. `v` holds its results and then its operands. */
void emulator_instruction(int kind, int op, int letter, int size, int count, u64 *v) {
    int lane = thread_number() % 32;
    if (kind == POLL) pause_as(POLLING);
    switch (kind) {
    case LOAD: case POLL:
        op ? check(shared, shared_count, v[count], size, size) : check(regions, region_count, v[count], size * count, size * count);
        for (int k = 0; k < count; k++) v[k] = 0, memcpy(v + k, (char *)v[count] + k * size, size);
        break;
    case STORE: case POST: case REDUCE:
        op >> 4 ? check(shared, shared_count, v[0], size, size) : check(regions, region_count, v[0], size * count, size * count);
        for (int k = 0; k < count; k++) {
            u64 value = v[k + 1], old = 0;
            memcpy(&old, (char *)v[0] + k * size, size);
            if (kind == REDUCE) value = combine(op & 15, letter, size, old, value);
            memcpy((char *)v[0] + k * size, &value, size);
        }
        idle_rounds = 0;
        break;
    case SWAP: {
        int parts = (size + 7) / 8;
        char *at = (char *)v[parts];
        op >> 4 ? check(shared, shared_count, v[parts], size, size) : check(regions, region_count, v[parts], size, size);
        pause_as(POLLING); /* so that other threads get in between a read and its swap */
        memcpy(v, at, size);
        if (!memcmp(at, v + parts + 1, size)) memcpy(at, v + 2 * parts + 1, size), idle_rounds = 0;
        break;
    }
    case SHUFFLE: {
        int source = letter == 'u' ? lane - (int)v[2] : letter == 'd' ? lane + (int)v[2] : v[2] % 32;
        exchange(kind + 256 * letter, v[3], v[1]);
        v[0] = source < 0 || source > 31 ? v[1] : self->seen[source];
        break;
    }
    case BALLOT:
        exchange(kind, v[2], !!v[1]);
        for (int k = 0; k < 32; k++) v[0] |= (u32)(self->seen[k] == 1) << k;
        break;
    case MATCH:
        exchange(kind, ~0u, v[1]);
        for (int k = 0; k < 32; k++) v[0] |= (u32)(self->seen[k] == (u32)v[1]) << k;
        break;
    case MOVE: v[0] = v[1]; break;
    case REDUX:
        exchange(kind, v[2], v[0] = v[1]);
        for (int k = 0; k < 32; k++)
            if (k != lane && v[2] >> k & 1) v[0] = combine(op, letter, 4, v[0], self->seen[k]);
        break;
    case WARP_BARRIER: exchange(kind, v[0], 0); break;
    case WIDEN: *(float *)v = *(_Float16 *)(v + 1); break;
    case NARROW:
        if (letter != 'b') *(_Float16 *)v = *(float *)(v + 1);
        else v[0] = *(float *)(v + 1) != *(float *)(v + 1) ? 0x7FFF : ((u32)v[1] + 0x7FFF + (v[1] >> 16 & 1)) >> 16;
        break;
    case TOUCH: if (v[1] % 16) fail("a prefetch of %d bytes", (int)v[1]); check(regions, region_count, v[0], v[1], 16); break;
    case TRAP: fail("trap: %s", printed); break;
    case EXIT: pause_as(DONE);
    }
}

static void thread_main(void) {
    _setjmp(self->start);
    kernel(arguments), pause_as(DONE);
}

static void resume(void) {
    if (_setjmp(scheduler)) return;
    if (!self->is_new) _longjmp(self->paused, 1);
    self->is_new = 0;
    if (self->has_stack) _longjmp(self->start, 1);
    self->has_stack = 1;
    static ucontext_t context;
    int k = thread_number();
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = block->stacks + (u64)k * STACK, .ss_size = STACK - k % 64 * 1024};
    makecontext(&context, thread_main, 0);
    setcontext(&context);
}

static void start_block(Block *new, int number) {
    if (!new->stacks) new->stacks = mmap(0, (u64)STACK * MOST_THREADS, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    new->number = number, new->alive = thread_count;
    memset(new->shared, POISON, SHARED);
    for (int k = 0; k < thread_count; k++) new->threads[k].state = READY, new->threads[k].is_new = 1;
}

static void swap_shared(int inwards) {
    char *saved = block->shared;
    for (int k = 0; k < shared_count; saved += shared[k++].size)
        inwards ? memcpy((char *)shared[k].start, saved, shared[k].size) : memcpy(saved, (char *)shared[k].start, shared[k].size);
}

static void run_warp(Thread *warp, int lanes) {
    for (int first_round = 1, released = 1; released && !*message; first_round = 0) {
        int flip = draw(2) * 31;
        released = 0;
        for (int k = 0; k < 32 && !*message; k++) {
            self = warp + (k ^ flip);
            if ((k ^ flip) >= lanes || !(self->state == READY || (first_round && self->state == POLLING))) continue;
            resume();
            if (self->state != POLLING) idle_rounds = 0;
            block->alive -= self->state == DONE;
        }
        for (int k = 0; k < lanes; k++)
            if (warp[k].state == IN_EXCHANGE) released |= release_exchange(warp, lanes, warp + k);
    }
}

static void run_block(void) {
    int warps = (thread_count + 31) / 32, first = draw(warps), waiting = 0;
    swap_shared(1);
    for (int k = 0; k < warps; k++) {
        int start = (first + k) % warps * 32;
        run_warp(block->threads + start, thread_count - start < 32 ? thread_count - start : 32);
    }
    swap_shared(0);
    for (int k = 0; k < thread_count; k++) waiting += block->threads[k].state == AT_BARRIER;
    if (!*message && waiting && waiting == block->alive && waiting < thread_count) sprintf(message, "a barrier that some threads have left");
    for (int k = 0; k < thread_count && waiting == thread_count; k++) block->threads[k].state = READY;
}

int emulator_run(void (*entry)(u64 *), u64 *words, int *sides, Region *live, int live_count, Region *own, int own_count, u64 seed) {
    kernel = entry, arguments = words, shape = sides, random_state = seed, idle_rounds = 0, *message = *printed = 0;
    regions = live, region_count = live_count, shared = own, shared_count = own_count;
    thread_count = sides[0] * sides[1] * sides[2];
    int total = sides[3] * sides[4] * sides[5], started = 0, ended = 0, shared_bytes = 0;
    for (int k = 0; k < own_count; k++) shared_bytes += own[k].size;
    if (shared_bytes > SHARED) return sprintf(message, "%d bytes of shared memory", shared_bytes);
    for (int k = 0; k < RESIDENT; k++) blocks[k].alive = 0;
    while (ended < total && !*message) {
        block = blocks + draw(RESIDENT);
        if (!block->alive && started < total) start_block(block, started++);
        if (!block->alive) continue;
        run_block();
        ended += !block->alive;
        if (++idle_rounds > PATIENCE) sprintf(message, "deadlock, or a shuffle that a lane of its mask never joins");
    }
    return *message;
}

/* The parts of libdevice that libm has under no name. */
int __nv_isnanf(float x) { return isnan(x); }
int __nv_isnand(double x) { return isnan(x); }
int __nv_isinff(float x) { return !!isinf(x); }
int __nv_isinfd(double x) { return !!isinf(x); }
int __nv_finitef(float x) { return isfinite(x); }
int __nv_isfinited(double x) { return isfinite(x); }
float __nv_powif(float x, int n) { return powf(x, n); }
double __nv_powi(double x, int n) { return pow(x, n); }
