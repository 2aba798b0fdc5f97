// What every printed kernel begins with. NVRTC compiles it without any header, and a C++ compiler for the host.
typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned uint32;
typedef unsigned long long uint64;

// The argument of a launch. Only the first *count points are solved, each by `lanes` threads: a power of two up to 16.
struct Call {
    const int64 *count;
    int64 lanes;
    void *buffers[BUFFERS];
};

// A thread's place among those of its point, and the bits of those in their warp.
struct Team {
    int32 lane, lanes;
    uint32 mask;
};

#ifdef __CUDACC__
#define FUNCTION static __device__ __forceinline__
#define GLOBAL __device__
#define ROLLED _Pragma("unroll 1")
#else
#include <math.h>
#include <string.h>
#include <ucontext.h>
#define FUNCTION static inline
#define GLOBAL static
#define ROLLED
#define rsqrt(x) (1 / sqrt(x))
#endif

template <class To, class From> FUNCTION To same_bits(const From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

#define ENDLESS same_bits<double>(0x7ff0000000000000ULL)
#define UNDEFINED same_bits<double>(0x7ff8000000000000ULL)

// Unlike fmin and fmax, these pass a NaN on.
template <class T> FUNCTION T least(const T a, const T b) { return a < b || a != a ? a : b; }
template <class T> FUNCTION T most(const T a, const T b) { return a > b || a != a ? a : b; }
template <class T> FUNCTION T magnitude(const T a) { return a < 0 ? -a : a; }
FUNCTION double magnitude(const double a) { return fabs(a); }
FUNCTION float magnitude(const float a) { return fabsf(a); }

// An integer that orders floats totally, from -NaN to NaN.
FUNCTION int64 rank(const double a) {
    const int64 bits = same_bits<int64>(a);
    return bits < 0 ? bits ^ 0x7fffffffffffffffLL : bits;
}

FUNCTION void compute_constants(const Team team);
FUNCTION void compute_point(const Call &call, const int64 position, const Team team);

FUNCTION void run_thread(const Call &call, const int64 thread) {
    const int32 lanes = int32(call.lanes), lane = int32(thread) & (lanes - 1);
    const uint32 mask = ((1u << lanes) - 1) << ((int32(thread) & 31) - lane);
    if (thread < *call.count * lanes) compute_point(call, thread / lanes, Team{lane, lanes, mask});
}

#ifdef __CUDACC__

FUNCTION double exchange(const double own, const int32 distance, const Team team) {
    return __shfl_xor_sync(team.mask, own, distance);
}

extern "C" __global__ void set_up() { compute_constants(Team{0, 1, 1}); }

extern "C" __global__ void solve(const Call call) { run_thread(call, int64(blockIdx.x) * blockDim.x + threadIdx.x); }

#else

// The host runs the lanes of a point as fibres, which take turns at each exchange.
struct Fibres {
    const Call *call;
    int64 first;
    ucontext_t scheduler, own[16];
    double offered[2][16];
    int32 exchanges[16], running;
};
static thread_local Fibres fibres;

FUNCTION double exchange(const double own, const int32 distance, const Team team) {
    double *offered = fibres.offered[fibres.exchanges[team.lane]++ & 1];
    offered[team.lane] = own;
    swapcontext(&fibres.own[team.lane], &fibres.scheduler);
    return offered[team.lane ^ distance];
}

static void run_fibre(const int32 lane) {
    run_thread(*fibres.call, fibres.first + lane);
    fibres.running--;
}

extern "C" void set_up() { compute_constants(Team{0, 1, 1}); }

extern "C" void solve(const Call *call) {
    const size_t depth = 1 << 22;
    char *stacks = new char[depth * call->lanes];
    fibres.call = call;
    for (fibres.first = 0; fibres.first < *call->count * call->lanes; fibres.first += call->lanes) {
        for (int32 lane = 0; lane < call->lanes; lane++) {
            getcontext(&fibres.own[lane]);
            fibres.own[lane].uc_stack.ss_sp = stacks + depth * lane;
            fibres.own[lane].uc_stack.ss_size = depth;
            fibres.own[lane].uc_link = &fibres.scheduler;
            makecontext(&fibres.own[lane], (void (*)())run_fibre, 1, lane);
            fibres.exchanges[lane] = 0;
        }
        for (fibres.running = call->lanes; fibres.running > 0;)
            for (int32 lane = 0; lane < call->lanes; lane++) swapcontext(&fibres.scheduler, &fibres.own[lane]);
    }
    delete[] stacks;
}

#endif

// Addition commutes, so every lane gets the very same bits, and the lanes take the same branches afterwards.
FUNCTION double add_shares(double share, const int32 lanes, const Team team) {
    ROLLED for (int32 distance = 1; distance < lanes; distance *= 2) share += exchange(share, distance, team);
    return share;
}
