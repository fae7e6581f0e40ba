; The functions that C calls, but for the one whose parameters depend on the program. `ExportedModel` defines
; @call and the tables, and the numbers are those of the VM's layout.

; Its thread pool, the workers' scratch, and a run's state that no call is using, or null.
%Model = type { ptr, ptr, ptr }

declare ptr @calloc(i64, i64)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @get_nprocs()
declare i32 @getpid()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare i64 @llvm.smin.i64(i64, i64)
declare i1024 @llvm.ctpop.i1024(i1024)

declare i64 @pool_bytes(i64)
declare i64 @pool_start(ptr, i64, ptr, i64)
declare void @pool_stop(ptr)
declare i64 @run_loops(ptr, i64, ptr, ptr)
declare i64 @enter_default_float_mode()
declare void @restore_float_mode(i64)
declare void @vm_clear(ptr)
declare i64 @call(ptr, ptr)

@constants = external constant ptr
@messages = external constant [$STATUSES x ptr]
; For each of the VM's statuses, the word of the state that is not 0 if it was a kernel that failed.
@details = external constant [0 x i64]
@unknown = internal constant [15 x i8] c"unknown status\00", section ".rodata"
; A container sees its own control group here, of one version or the other.
@cpu_max = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@quota = private constant [36 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_quota_us\00"
@period = private constant [37 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_period_us\00"
@for_reading = private constant [3 x i8] c"re\00"
@two_numbers = private constant [8 x i8] c"%ld %ld\00"

; Reads as many as two numbers from the start of a file, if it is there.
define internal void @read_numbers(ptr %path, ptr %first, ptr %second) #0 {
entry:
  %file = call ptr @fopen(ptr %path, ptr @for_reading)
  %is_missing = icmp eq ptr %file, null
  br i1 %is_missing, label %done, label %read
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @two_numbers, ptr %first, ptr %second)
  call i32 @fclose(ptr %file)
  br label %done
done:
  ret void
}

; The least of %cores and the container's CPU quota, rounded up.
define internal i64 @within_quota(i64 %cores) #0 {
entry:
  %quota.at = alloca i64
  %period.at = alloca i64
  store i64 0, ptr %quota.at
  store i64 0, ptr %period.at
  call void @read_numbers(ptr @quota, ptr %quota.at, ptr %quota.at)
  call void @read_numbers(ptr @period, ptr %period.at, ptr %period.at)
  call void @read_numbers(ptr @cpu_max, ptr %quota.at, ptr %period.at)
  %quota = load i64, ptr %quota.at
  %period = load i64, ptr %period.at
  %smaller = call i64 @llvm.smin.i64(i64 %quota, i64 %period)
  %is_limited = icmp sgt i64 %smaller, 0
  br i1 %is_limited, label %limited, label %free
limited:
  %less = sub i64 %quota, 1
  %whole = udiv i64 %less, %period
  %allowed = add i64 %whole, 1
  %least = call i64 @llvm.smin.i64(i64 %cores, i64 %allowed)
  ret i64 %least
free:
  ret i64 %cores
}

; With no count given, the workers get the cores of the process, which are those of its main thread.
; They inherit the caller's, so the caller has those while it makes them.
define ptr @${NAME}_new(i32 %asked) #0 {
entry:
  %own = alloca i1024
  %wanted = alloca i1024
  %is_given = icmp sgt i32 %asked, 0
  br i1 %is_given, label %given, label %look
look:
  %process = call i32 @getpid()
  %first_error = call i32 @sched_getaffinity(i32 %process, i64 128, ptr %wanted)
  %second_error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %own)
  %error = or i32 %first_error, %second_error
  %is_known = icmp eq i32 %error, 0
  br i1 %is_known, label %known, label %unknown
known:
  %mask = load i1024, ptr %wanted
  %bits = call i1024 @llvm.ctpop.i1024(i1024 %mask)
  %cores = trunc i1024 %bits to i64
  %usable = call i64 @within_quota(i64 %cores)
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %wanted)
  %unpinned = call ptr @new_model(i64 %usable)
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %own)
  ret ptr %unpinned
unknown:
  %processors = call i32 @get_nprocs()
  br label %given
given:
  %count = phi i32 [%asked, %entry], [%processors, %unknown]
  %wide = sext i32 %count to i64
  %model = call ptr @new_model(i64 %wide)
  ret ptr %model
}

define internal ptr @new_model(i64 %wanted) #0 {
entry:
  %threads = call i64 @llvm.smin.i64(i64 %wanted, i64 $MAX_THREADS)
  %pool_bytes = call i64 @pool_bytes(i64 %threads)
  ; One more than the workers need, so that it is never empty. Memory that is not touched is free.
  %scratch_bytes = mul i64 %threads, $THREAD_SCRATCH_BYTES
  %model = call ptr @calloc(i64 3, i64 8)
  %pool = call ptr @aligned_alloc(i64 64, i64 %pool_bytes)
  %scratch = call ptr @aligned_alloc(i64 64, i64 %scratch_bytes)
  %no_model = icmp eq ptr %model, null
  %no_pool = icmp eq ptr %pool, null
  %no_scratch = icmp eq ptr %scratch, null
  %either = or i1 %no_model, %no_pool
  %is_refused = or i1 %either, %no_scratch
  br i1 %is_refused, label %refused, label %start
refused:
  call void @free(ptr %model)
  call void @free(ptr %pool)
  call void @free(ptr %scratch)
  ret ptr null
start:
  call void @llvm.memset.p0.i64(ptr %pool, i8 0, i64 %pool_bytes, i1 false)
  call i64 @pool_start(ptr %pool, i64 %threads, ptr %scratch, i64 $THREAD_SCRATCH_BYTES)
  %scratch.at = getelementptr %Model, ptr %model, i64 0, i32 1
  store ptr %pool, ptr %model
  store ptr %scratch, ptr %scratch.at
  ret ptr %model
}

define void @${NAME}_free(ptr %model) #0 {
entry:
  %is_null = icmp eq ptr %model, null
  br i1 %is_null, label %done, label %stop
stop:
  %parts = load %Model, ptr %model
  %pool = extractvalue %Model %parts, 0
  %scratch = extractvalue %Model %parts, 1
  %spare = extractvalue %Model %parts, 2
  call void @pool_stop(ptr %pool)
  call void @discard(ptr %spare)
  call void @free(ptr %pool)
  call void @free(ptr %scratch)
  call void @free(ptr %model)
  br label %done
done:
  ret void
}

define internal void @discard(ptr %vm) #0 {
entry:
  %is_null = icmp eq ptr %vm, null
  br i1 %is_null, label %done, label %clear
clear:
  call void @vm_clear(ptr %vm)
  call void @free(ptr %vm)
  br label %done
done:
  ret void
}

; %arguments has a word for each parameter after the model. It gives twice the VM's status, plus 1 if
; a kernel failed.
define i32 @run(ptr %model, ptr %arguments) #0 {
entry:
  %spare.at = getelementptr %Model, ptr %model, i64 0, i32 2
  %spare = atomicrmw xchg ptr %spare.at, ptr null acq_rel
  %is_taken = icmp eq ptr %spare, null
  br i1 %is_taken, label %make, label %start
make:
  %made = call ptr @calloc(i64 $STATE_WORDS, i64 8)
  %is_refused = icmp eq ptr %made, null
  br i1 %is_refused, label %refused, label %start
refused:
  %no_memory = shl i32 $NO_MEMORY, 1
  ret i32 %no_memory
start:
  %vm = phi ptr [%spare, %entry], [%made, %make]
  %pool = load ptr, ptr %model
  %pool.at = getelementptr i64, ptr %vm, i64 $POOL
  %run_loops.at = getelementptr i64, ptr %vm, i64 $RUN_LOOPS
  %constants.at = getelementptr i64, ptr %vm, i64 $CONSTANTS
  %calls_left.at = getelementptr i64, ptr %vm, i64 $CALLS_LEFT
  store ptr %pool, ptr %pool.at
  store ptr @run_loops, ptr %run_loops.at
  store ptr @constants, ptr %constants.at
  store i64 $MOST_CALLS, ptr %calls_left.at
  ; Scalars are computed outside any kernel.
  %mode = call i64 @enter_default_float_mode()
  %status = call i64 @call(ptr %vm, ptr %arguments)
  call void @restore_float_mode(i64 %mode)
  %word.at = getelementptr i64, ptr @details, i64 %status
  %word = load i64, ptr %word.at
  %detail.at = getelementptr i64, ptr %vm, i64 %word
  %detail = load i64, ptr %detail.at
  %is_a_kernels = icmp ne i64 %detail, 0
  %low = zext i1 %is_a_kernels to i32
  %narrow = trunc i64 %status to i32
  %high = shl i32 %narrow, 1
  %result = or i32 %high, %low
  ; What is still alive belongs to a failed run, or to a cycle of references.
  %live.at = getelementptr i64, ptr %vm, i64 $LIVE
  %live = load i64, ptr %live.at
  %trouble = or i64 %live, %status
  %is_clean = icmp eq i64 %trouble, 0
  br i1 %is_clean, label %keep, label %clear
clear:
  call void @vm_clear(ptr %vm)
  br label %keep
keep:
  %other = atomicrmw xchg ptr %spare.at, ptr %vm acq_rel
  call void @discard(ptr %other)
  ret i32 %result
}

define ptr @${NAME}_message(i32 %status) #0 {
entry:
  %is_known = icmp ult i32 %status, $STATUSES
  br i1 %is_known, label %known, label %other
known:
  %message.at = getelementptr ptr, ptr @messages, i32 %status
  %message = load ptr, ptr %message.at
  ret ptr %message
other:
  ret ptr @unknown
}
