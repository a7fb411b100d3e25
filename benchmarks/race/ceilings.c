// Measures how fast an x86-64 machine can read memory and multiply bytes.
//
// Usage: ceilings THREADS MEGABYTES
// Prints bytes a second, int8 operations a second (a multiply-add is two) and the instruction that did them.
// Each figure is the best of many short trials with all threads at work.

#define _GNU_SOURCE
#include <immintrin.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#if defined(__AVX512VNNI__)
typedef __m512i Vector;
#define INSTRUCTION "512-bit vpdpbusd"
#define MULTIPLY_ADD(sum, a, b) _mm512_dpbusd_epi32(sum, a, b)
#elif defined(__AVXVNNI__)
typedef __m256i Vector;
#define INSTRUCTION "256-bit vpdpbusd"
#define MULTIPLY_ADD(sum, a, b) _mm256_dpbusd_avx_epi32(sum, a, b)
#elif defined(__AVX512BW__)
// These two go without widening to 32 bits, which a kernel for 4-bit weights needs only now and then.
typedef __m512i Vector;
#define INSTRUCTION "512-bit vpmaddubsw"
#define MULTIPLY_ADD(sum, a, b) _mm512_add_epi16(sum, _mm512_maddubs_epi16(a, b))
#elif defined(__AVX2__)
typedef __m256i Vector;
#define INSTRUCTION "256-bit vpmaddubsw"
#define MULTIPLY_ADD(sum, a, b) _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b))
#else
#error "needs AVX2"
#endif

// Tells the compiler that a value was used and may have changed, so that no work on it is dropped or hoisted.
#define OPAQUE(value) __asm__ volatile("" : "+v"(value))

enum {
    kLine = 64,
    kHugePage = 2 << 20,
    // Two multipliers with a latency of five cycles need ten independent sums, and AVX2 has 16 registers.
    kSums = 12,
    kSteps = 1 << 22,
    kMultiplyTrials = 20,
    kReadTrials = 2,
    kMostStreams = 16,
};

typedef struct {
    size_t streams;
    size_t prefetch_bytes;
} Pattern;

static size_t threads, bytes_per_thread;
static pthread_barrier_t barrier;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

// Times are read before the first barrier is left and after the second, so they cover the slowest thread.
static double start(void) {
    pthread_barrier_wait(&barrier);
    const double time = now();
    pthread_barrier_wait(&barrier);
    return time;
}

static void finish(double started, double work, double* best) {
    pthread_barrier_wait(&barrier);
    const double rate = threads * work / (now() - started);
    *best = rate > *best ? rate : *best;
}

// One core has too few misses in flight on one stream, so it walks several. Returns the bytes read.
static size_t read_memory(const char* memory, Pattern pattern) {
    // An odd number of lines apart, so that the streams do not meet in one cache set.
    const size_t stride = ((bytes_per_thread / pattern.streams / kLine - 1) | 1) * kLine;
    Vector sum = {0};
    for (size_t offset = 0; offset < stride; offset += kLine) {
        for (size_t stream = 0; stream < pattern.streams; ++stream) {
            const char* line = memory + stream * stride + offset;
            if (pattern.prefetch_bytes) {
                _mm_prefetch(line + pattern.prefetch_bytes, _MM_HINT_T0);
            }
            sum ^= *(const Vector*)line;
        }
    }
    OPAQUE(sum);
    return stride * pattern.streams;
}

// Returns the operations done.
static double multiply(void) {
    Vector a = {1}, b = {1}, sums[kSums] = {{0}};
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
        for (int i = 0; i < kSums; ++i) {
            OPAQUE(a);
            sums[i] = MULTIPLY_ADD(sums[i], a, b);
            OPAQUE(sums[i]);
        }
    }
    return 2.0 * sizeof(Vector) * kSums * kSteps;
}

static void* measure(void* result) {
    double* best = result;
    // With room for the prefetches past the end.
    char* memory = aligned_alloc(kHugePage, bytes_per_thread + kHugePage);
    if (!memory) {
        perror("ceilings");
        exit(1);
    }
    madvise(memory, bytes_per_thread, MADV_HUGEPAGE);
    memset(memory, 1, bytes_per_thread);
    for (int trial = 0; trial < kReadTrials; ++trial) {
        for (size_t streams = 1; streams <= kMostStreams; streams *= 2) {
            for (size_t ahead = 0; ahead <= 8192; ahead = ahead ? 4 * ahead : 512) {
                const double started = start();
                finish(started, read_memory(memory, (Pattern){streams, ahead}), &best[0]);
            }
        }
    }
    free(memory);
    for (int trial = 0; trial < kMultiplyTrials; ++trial) {
        const double started = start();
        finish(started, multiply(), &best[1]);
    }
    return NULL;
}

int main(int count, char** arguments) {
    if (count != 3 || atoi(arguments[1]) < 1 || atoi(arguments[2]) < 1) {
        fprintf(stderr, "usage: ceilings THREADS MEGABYTES\n");
        return 2;
    }
    threads = atoi(arguments[1]);
    bytes_per_thread = (((size_t)atoi(arguments[2]) << 20) / threads / kHugePage + 1) * kHugePage;
    pthread_barrier_init(&barrier, NULL, threads);
    pthread_t workers[threads];
    double best[threads][2];
    memset(best, 0, sizeof(best));
    for (size_t i = 1; i < threads; ++i) {
        if (pthread_create(&workers[i], NULL, measure, best[i])) {
            fprintf(stderr, "ceilings: cannot start %zu threads\n", threads);
            return 1;
        }
    }
    measure(best[0]);
    for (size_t i = 1; i < threads; ++i) {
        pthread_join(workers[i], NULL);
    }
    printf("%.0f %.0f %s\n", best[0][0], best[0][1], INSTRUCTION);
    return 0;
}
