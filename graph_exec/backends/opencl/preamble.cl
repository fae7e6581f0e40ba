#pragma OPENCL FP_CONTRACT OFF

// A device may have fewer workers in a group than a kernel is written for. Each then takes several
// turns, as one of the kernel's workers in each, from one barrier to the next.
#define WORKERS(wanted) (wanted < MOST_WORKERS ? wanted : MOST_WORKERS)
#define EACH_TURN for (long turn = turns > 1 ? OWN_ZERO : 0; turn < turns; turn++)

// PoCL 3 gives a loop barriers of its own if all workers start it alike, and then can go wrong
// where they branch apart inside, or convert a float16. So a loop starts from a 0 that PoCL cannot
// see is common.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define OWN_ZERO (own * offset0 >> 60)
#else
#define OWN_ZERO 0
#endif

float from_half(ushort bits) { return vload_half(0, (const half *)&bits); }
ushort to_half(float x) { ushort bits; vstore_half_rte(x, 0, (half *)&bits); return bits; }
