; The entry of every compiled program: it walks a table of parallel loops. It follows `pool.ll`
; and `arguments.ll`.
;
; %table holds the run's addresses, and the word before it is the status. Returns 0, or the number
; of the parallel loop that failed in the high half and the status that it left in the low half.

; task(table, arguments, scratch, begin, end), its buffers' addresses, and its argument table.
%ParallelLoop = type { ptr, ptr, ptr }

; Sets the default floating-point mode, which rounds to nearest, keeps subnormals and traps nothing.
; Returns the thread's own, for @restore_float_mode.
define i64 @enter_default_float_mode() #0 {
entry:
  %mode = call i64 @float_mode()
  %is_default = icmp eq i64 %mode, 0
  br i1 %is_default, label %done, label %set
set:
  call void @set_float_mode(i64 0)
  br label %done
done:
  ret i64 %mode
}

define void @restore_float_mode(i64 %mode) #0 {
entry:
  %is_default = icmp eq i64 %mode, 0
  br i1 %is_default, label %done, label %set
set:
  call void @set_float_mode(i64 %mode)
  br label %done
done:
  ret void
}

define i64 @run_loops(ptr %loops, i64 %count, ptr %pool, ptr %table) #0 {
  %mode = call i64 @enter_default_float_mode()
  %status = call i64 @each_loop(ptr %loops, i64 %count, ptr %pool, ptr %table, i64 0)
  call void @restore_float_mode(i64 %mode)
  ret i64 %status
}

; The same, but after 50 ms it pauses between two loops, so that Python can handle its signals.
; The high half is then the number of the next parallel loop, and the low half is all ones.
define i64 @run_awhile(ptr %loops, i64 %count, ptr %pool, ptr %table) #0 {
  %now = call i64 @coarse_nanoseconds()
  %deadline = add i64 %now, 50000000
  %mode = call i64 @enter_default_float_mode()
  %status = call i64 @each_loop(ptr %loops, i64 %count, ptr %pool, ptr %table, i64 %deadline)
  call void @restore_float_mode(i64 %mode)
  ret i64 %status
}

declare i32 @clock_gettime(i32, ptr)

; Clock 6 is CLOCK_MONOTONIC_COARSE, which is the cheapest to read. On macOS it is CLOCK_MONOTONIC.
define internal i64 @coarse_nanoseconds() #0 {
  %time = alloca { i64, i64 }
  call i32 @clock_gettime(i32 6, ptr %time)
  %now = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %now, 0
  %part = extractvalue { i64, i64 } %now, 1
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %part
  ret i64 %sum
}

; Runs one parallel loop. If %end is not 0, it runs only those iterations, and on this thread.
define void @run_loop(ptr %loop.at, ptr %pool, ptr %table, i64 %begin, i64 %end) noinline #0 {
entry:
  %loop = load %ParallelLoop, ptr %loop.at
  %task = extractvalue %ParallelLoop %loop, 0
  %addresses = extractvalue %ParallelLoop %loop, 1
  %listed = extractvalue %ParallelLoop %loop, 2
  %steps = load i64, ptr %listed
  %words = alloca i64, i64 %steps
  %found = call ptr @follow(ptr %listed, ptr %table, ptr %addresses, ptr %words)
  %extent = call i64 @word(ptr %found, i64 0)
  %pays = call i64 @word(ptr %found, i64 1)
  %arguments = getelementptr i64, ptr %found, i64 2
  %is_empty = icmp eq i64 %extent, 0
  br i1 %is_empty, label %done, label %choose
choose:
  %is_whole = icmp eq i64 %end, 0
  %is_large = trunc i64 %pays to i1
  %is_shared = and i1 %is_whole, %is_large
  br i1 %is_shared, label %shared, label %alone
shared:
  call void @parallel_for(ptr %pool, ptr %task, ptr %table, ptr %arguments, i64 %extent)
  br label %done
alone:
  %stop = select i1 %is_whole, i64 %extent, i64 %end
  call void %task(ptr %table, ptr %arguments, ptr null, i64 %begin, i64 %stop)
  br label %done
done:
  ret void
}

; A %deadline of 0 is none.
define internal i64 @each_loop(ptr %loops, i64 %count, ptr %pool, ptr %table, i64 %deadline) #0 {
entry:
  %status = getelementptr i64, ptr %table, i64 -1
  store i64 0, ptr %status
  br label %test
test:
  %number = phi i64 [0, %entry], [%next, %launch]
  %finished = icmp eq i64 %number, %count
  br i1 %finished, label %succeed, label %consider
consider:
  %is_first = icmp eq i64 %number, 0
  %is_patient = icmp eq i64 %deadline, 0
  %goes_on = or i1 %is_first, %is_patient
  br i1 %goes_on, label %launch, label %clock
clock:
  %now = call i64 @coarse_nanoseconds()
  %is_late = icmp sgt i64 %now, %deadline
  br i1 %is_late, label %pause, label %launch
pause:
  %done = shl i64 %number, 32
  %paused = or i64 %done, 4294967295
  ret i64 %paused
launch:
  %loop.at = getelementptr %ParallelLoop, ptr %loops, i64 %number
  call void @run_loop(ptr %loop.at, ptr %pool, ptr %table, i64 0, i64 0)
  %next = add i64 %number, 1
  %failure = load i64, ptr %status
  %is_fine = icmp eq i64 %failure, 0
  br i1 %is_fine, label %test, label %fail
fail:
  %high = shl i64 %number, 32
  %both = or i64 %high, %failure
  ret i64 %both
succeed:
  ret i64 0
}
