; The quick paths on objects, which are inlined into every program. layout.py describes the memory.

; Sizes go up by 8 bytes to 64, by 64 to 256, and from there by four steps for each doubling.
; Gives the class of a size, and the bytes of every object in it.
define internal { i64, i64 } @size_class(i64 %bytes) alwaysinline #0 {
  %is_small = icmp ule i64 %bytes, 64
  %last = sub i64 %bytes, 1
  %at_least = or i64 %last, 256
  %zeros = call i64 @llvm.ctlz.i64(i64 %at_least, i1 true)
  %step_bits = sub i64 61, %zeros
  %shift = select i1 %is_small, i64 3, i64 %step_bits
  %steps = lshr i64 %last, %shift
  %doublings = shl i64 %step_bits, 2
  %skipped = sub i64 %doublings, 16
  %first = select i1 %is_small, i64 0, i64 %skipped
  %class = add i64 %first, %steps
  %whole_steps = add i64 %steps, 1
  %rounded = shl i64 %whole_steps, %shift
  %half_done = insertvalue { i64, i64 } poison, i64 %class, 0
  %both = insertvalue { i64, i64 } %half_done, i64 %rounded, 1
  ret { i64, i64 } %both
}

define internal void @count(ptr %vm, i64 %change) alwaysinline #0 {
  %live.at = getelementptr i64, ptr %vm, i64 $LIVE
  %live = load i64, ptr %live.at
  %now = add i64 %live, %change
  store i64 %now, ptr %live.at
  ret void
}

; An object with one reference, or null if there is no memory.
define internal ptr @new(ptr %vm, i64 %bytes, i64 %header) alwaysinline #0 {
entry:
  %both = call { i64, i64 } @size_class(i64 %bytes)
  %class = extractvalue { i64, i64 } %both, 0
  %lists = getelementptr i64, ptr %vm, i64 $FREE_LISTS
  %list = getelementptr i64, ptr %lists, i64 %class
  %first = load ptr, ptr %list
  %is_empty = icmp eq ptr %first, null
  br i1 %is_empty, label %fresh, label %reuse
reuse:
  %second = load ptr, ptr %first
  store ptr %second, ptr %list
  br label %found
fresh:
  %rounded = extractvalue { i64, i64 } %both, 1
  %carved = call ptr @vm_carve(ptr %vm, i64 %rounded) cold
  %is_refused = icmp eq ptr %carved, null
  br i1 %is_refused, label %refused, label %found
refused:
  ret ptr null
found:
  %object = phi ptr [%first, %reuse], [%carved, %fresh]
  store i64 1, ptr %object
  %class_bits = shl i64 %class, 4
  %whole_header = or i64 %header, %class_bits
  %header.at = getelementptr i64, ptr %object, i64 1
  store i64 %whole_header, ptr %header.at
  call void @count(ptr %vm, i64 1)
  ret ptr %object
}

; Takes back an object's memory, and does nothing about its fields.
define internal void @recycle(ptr %vm, ptr %object) alwaysinline #0 {
  %header.at = getelementptr i64, ptr %object, i64 1
  %header = load i64, ptr %header.at
  %shifted = lshr i64 %header, 4
  %class = and i64 %shifted, 255
  %lists = getelementptr i64, ptr %vm, i64 $FREE_LISTS
  %list = getelementptr i64, ptr %lists, i64 %class
  %first = load ptr, ptr %list
  store ptr %first, ptr %object
  store ptr %object, ptr %list
  call void @count(ptr %vm, i64 -1)
  ret void
}

define internal void @retain(i64 %word) alwaysinline #0 {
entry:
  %is_immediate = trunc i64 %word to i1
  br i1 %is_immediate, label %done, label %counted
counted:
  %object = inttoptr i64 %word to ptr
  %references = load i64, ptr %object
  %more = add i64 %references, 1
  store i64 %more, ptr %object
  br label %done
done:
  ret void
}

define internal void @release(ptr %vm, i64 %word) alwaysinline #0 {
entry:
  %is_immediate = trunc i64 %word to i1
  br i1 %is_immediate, label %done, label %counted
counted:
  %object = inttoptr i64 %word to ptr
  %references = load i64, ptr %object
  %is_last = icmp eq i64 %references, 1
  br i1 %is_last, label %destroy, label %shared
shared:
  %fewer = sub i64 %references, 1
  store i64 %fewer, ptr %object
  br label %done
destroy:
  call void @vm_destroy(ptr %vm, ptr %object)
  br label %done
done:
  ret void
}

; Gives %word to the call that waits just below %frame: its function, and the point to go on from.
define internal i64 @return(ptr %vm, ptr %frame, i64 %unused, i64 %word, i64 %b, i64 %c) alwaysinline #0 {
  %function.at = getelementptr i64, ptr %frame, i64 -2
  %point.at = getelementptr i64, ptr %frame, i64 -1
  %function = load ptr, ptr %function.at
  %point = load i64, ptr %point.at
  %status = musttail call i64 %function(ptr %vm, ptr %frame, i64 %point, i64 %word, i64 poison, i64 poison)
  ret i64 %status
}

declare i64 @llvm.ctlz.i64(i64, i1)
