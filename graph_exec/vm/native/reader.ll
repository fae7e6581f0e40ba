; Reads a data value straight from Python's objects into the heap, checking it against a plan of its
; type; see reader.py. It uses only CPython's stable ABI, and needs the GIL. No Python code runs
; meanwhile, so an object stays alive for as long as the one that holds it.

declare ptr @PyObject_Type(ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare i32 @PyObject_GetBuffer(ptr, ptr, i32)
declare void @PyBuffer_Release(ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyDict_GetItem(ptr, ptr)
declare i32 @PyDict_SetItem(ptr, ptr, ptr)
declare ptr @PyLong_FromLongLong(i64)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare double @PyFloat_AsDouble(ptr)
declare void @PyErr_Clear()
declare void @Py_DecRef(ptr)
declare ptr @vm_carve(ptr, i64)
declare void @vm_destroy(ptr, ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; buf, obj, len, itemsize, readonly, ndim, format, shape, strides, suboffsets, internal.
%Buffer = type { ptr, ptr, i64, i64, i32, i32, ptr, ptr, ptr, ptr, ptr }
; What is still to be read. It is an object on the heap: the next task, the Python object, its plan,
; and where its word goes.
%Task = type { i64, i64, ptr, ptr, ptr, ptr }

define internal i64 @word(ptr %words, i64 %number) #0 {
  %at = getelementptr i64, ptr %words, i64 %number
  %word = load i64, ptr %at
  ret i64 %word
}

define internal ptr @address(ptr %words, i64 %number) #0 {
  %at = getelementptr i64, ptr %words, i64 %number
  %address = load ptr, ptr %at
  ret ptr %address
}

; Whether the object's class is exactly that one of the known objects.
define internal i1 @is(ptr %object, ptr %known, i64 %which) #0 {
  %class = call ptr @PyObject_Type(ptr %object)
  call void @Py_DecRef(ptr %class)
  %wanted = call ptr @address(ptr %known, i64 %which)
  %is_same = icmp eq ptr %class, %wanted
  ret i1 %is_same
}

; Null if it has none.
define internal ptr @attribute(ptr %object, ptr %known, i64 %which) #0 {
  %name = call ptr @address(ptr %known, i64 %which)
  %value = call ptr @PyObject_GetAttr(ptr %object, ptr %name)
  call void @Py_DecRef(ptr %value)
  ret ptr %value
}

; The int, and whether it is one of 64 bits.
define internal { i64, i1 } @integer(ptr %object, ptr %known) #0 {
entry:
  %overflow.at = alloca i32
  %is_int = call i1 @is(ptr %object, ptr %known, i64 $INT_CLASS)
  br i1 %is_int, label %read, label %other
read:
  %number = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow.at)
  %overflow = load i32, ptr %overflow.at
  %fits = icmp eq i32 %overflow, 0
  %first = insertvalue { i64, i1 } poison, i64 %number, 0
  %both = insertvalue { i64, i1 } %first, i1 %fits, 1
  ret { i64, i1 } %both
other:
  ret { i64, i1 } zeroinitializer
}

; Each function from here on gives 0 if it gives up.

define internal i64 @boxed(ptr %vm, i64 %dtype, i64 %bits) #0 {
entry:
  %shifted = shl i64 %bits, 8
  %back = ashr i64 %shifted, 8
  %fits = icmp eq i64 %back, %bits
  br i1 %fits, label %immediate, label %allocate
immediate:
  %kind = shl i64 %dtype, 1
  %marked = or i64 %kind, 1
  %word = or i64 %shifted, %marked
  ret i64 %word
allocate:
  %tag = shl i64 %dtype, 32
  %header = or i64 %tag, $SCALAR
  %object = call ptr @new(ptr %vm, i64 24, i64 %header)
  %is_refused = icmp eq ptr %object, null
  br i1 %is_refused, label %done, label %fill
fill:
  %body = getelementptr i64, ptr %object, i64 2
  store i64 %bits, ptr %body
  br label %done
done:
  %address = ptrtoint ptr %object to i64
  ret i64 %address
}

; A tensor's plan: TENSOR, its header, numpy's dtype, the least and the greatest Python int that it
; takes, the bytes of the float that a Python float becomes or else 0, and then its shape.
define internal i64 @read_tensor(ptr %vm, ptr %given, ptr %plan, ptr %known) #0 {
entry:
  %view = alloca %Buffer
  %bits.at = alloca i64
  %header = call i64 @word(ptr %plan, i64 1)
  %tag = lshr i64 %header, 32
  %dtype = and i64 %tag, 255
  %rank = lshr i64 %tag, 8
  %is_wrapped = call i1 @is(ptr %given, ptr %known, i64 $TENSOR_CLASS)
  br i1 %is_wrapped, label %unwrap, label %look
unwrap:
  %inner = call ptr @attribute(ptr %given, ptr %known, i64 $ARRAY_NAME)
  %is_missing = icmp eq ptr %inner, null
  br i1 %is_missing, label %give_up, label %look
look:
  %object = phi ptr [%given, %entry], [%inner, %unwrap]
  %is_array = call i1 @is(ptr %object, ptr %known, i64 $ARRAY_CLASS)
  br i1 %is_array, label %array, label %maybe_int
maybe_int:
  %both = call { i64, i1 } @integer(ptr %object, ptr %known)
  %number = extractvalue { i64, i1 } %both, 0
  %is_int = extractvalue { i64, i1 } %both, 1
  %least = call i64 @word(ptr %plan, i64 3)
  %greatest = call i64 @word(ptr %plan, i64 4)
  %is_above = icmp sge i64 %number, %least
  %is_below = icmp sle i64 %number, %greatest
  %in_range = and i1 %is_above, %is_below
  %takes_int = and i1 %is_int, %in_range
  br i1 %takes_int, label %scalar, label %maybe_float
maybe_float:
  %is_float = call i1 @is(ptr %object, ptr %known, i64 $FLOAT_CLASS)
  %float_bytes = call i64 @word(ptr %plan, i64 5)
  %wants_float = icmp ne i64 %float_bytes, 0
  %takes_float = and i1 %is_float, %wants_float
  br i1 %takes_float, label %float, label %give_up
float:
  %double = call double @PyFloat_AsDouble(ptr %object)
  %double_bits = bitcast double %double to i64
  %single = fptrunc double %double to float
  %single_bits = bitcast float %single to i32
  %widened = zext i32 %single_bits to i64
  %is_single = icmp eq i64 %float_bytes, 4
  %float_bits = select i1 %is_single, i64 %widened, i64 %double_bits
  br label %scalar
scalar:
  %bits = phi i64 [%number, %maybe_int], [%float_bits, %float], [%element, %one_element]
  %scalar_word = call i64 @boxed(ptr %vm, i64 %dtype, i64 %bits)
  ret i64 %scalar_word
array:
  %its_dtype = call ptr @attribute(ptr %object, ptr %known, i64 $DTYPE_NAME)
  %wanted_dtype = call ptr @address(ptr %plan, i64 2)
  %has_dtype = icmp eq ptr %its_dtype, %wanted_dtype
  br i1 %has_dtype, label %open, label %give_up
open:
  %failed = call i32 @PyObject_GetBuffer(ptr %object, ptr %view, i32 56) ; PyBUF_C_CONTIGUOUS
  %is_open = icmp eq i32 %failed, 0
  br i1 %is_open, label %measure, label %give_up
measure:
  %buffer = load %Buffer, ptr %view
  %source = extractvalue %Buffer %buffer, 0
  %bytes = extractvalue %Buffer %buffer, 2
  %axes = extractvalue %Buffer %buffer, 5
  %shape = extractvalue %Buffer %buffer, 7
  %its_rank = zext i32 %axes to i64
  %has_rank = icmp eq i64 %its_rank, %rank
  br i1 %has_rank, label %next_axis, label %close
next_axis:
  %axis = phi i64 [0, %measure], [%following, %compare]
  %has_shape = icmp eq i64 %axis, %rank
  br i1 %has_shape, label %fits, label %compare
compare:
  %size = call i64 @word(ptr %shape, i64 %axis)
  %wanted.at = add i64 %axis, 6
  %wanted = call i64 @word(ptr %plan, i64 %wanted.at)
  %is_any = icmp slt i64 %wanted, 0
  %is_same = icmp eq i64 %size, %wanted
  %is_fine = or i1 %is_any, %is_same
  %following = add i64 %axis, 1
  br i1 %is_fine, label %next_axis, label %close
fits:
  %is_scalar = icmp eq i64 %rank, 0
  br i1 %is_scalar, label %one_element, label %allocate
one_element:
  store i64 0, ptr %bits.at
  call void @llvm.memcpy.p0.p0.i64(ptr %bits.at, ptr %source, i64 %bytes, i1 false)
  %element = load i64, ptr %bits.at
  call void @PyBuffer_Release(ptr %view)
  br label %scalar
allocate:
  %shape_bytes = shl i64 %rank, 3
  %beyond = add i64 %shape_bytes, 87
  %offset = and i64 %beyond, -64
  %all_bytes = add i64 %offset, %bytes
  %tensor = call ptr @new(ptr %vm, i64 %all_bytes, i64 %header)
  %is_refused = icmp eq ptr %tensor, null
  br i1 %is_refused, label %close, label %fill
fill:
  %elements = getelementptr i8, ptr %tensor, i64 %offset
  %elements.at = getelementptr i64, ptr %tensor, i64 2
  %shape.at = getelementptr i64, ptr %tensor, i64 3
  store ptr %elements, ptr %elements.at
  call void @llvm.memcpy.p0.p0.i64(ptr %shape.at, ptr %shape, i64 %shape_bytes, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %elements, ptr %source, i64 %bytes, i1 false)
  br label %close
close:
  %made = phi ptr [null, %measure], [null, %compare], [null, %allocate], [%tensor, %fill]
  call void @PyBuffer_Release(ptr %view)
  %word = ptrtoint ptr %made to i64
  ret i64 %word
give_up:
  ret i64 0
}

; The plan of a data type: CONSTRUCTOR, how many it has, and for each its header and the address of
; its fields' plans. That of a tuple is the same, with TUPLE and one header. The fields become tasks.
define internal i64 @read_compound(ptr %vm, ptr %object, ptr %plan, ptr %known, ptr %tasks) #0 {
entry:
  %kind = call i64 @word(ptr %plan, i64 0)
  %choices = call i64 @word(ptr %plan, i64 1)
  %is_tuple = icmp eq i64 %kind, $TUPLE
  %class = select i1 %is_tuple, i64 $ADT_CLASS, i64 $CONSTRUCTOR_CLASS
  %is_ours = call i1 @is(ptr %object, ptr %known, i64 %class)
  br i1 %is_ours, label %ours, label %maybe_pythons
maybe_pythons:
  br i1 %is_tuple, label %choose, label %give_up
ours:
  %its_fields = call ptr @attribute(ptr %object, ptr %known, i64 $FIELDS_NAME)
  %its_tag = call ptr @attribute(ptr %object, ptr %known, i64 $TAG_NAME)
  %has_no_fields = icmp eq ptr %its_fields, null
  %has_no_tag = icmp eq ptr %its_tag, null
  %is_broken = or i1 %has_no_fields, %has_no_tag
  br i1 %is_broken, label %give_up, label %read_tag
read_tag:
  %both = call { i64, i1 } @integer(ptr %its_tag, ptr %known)
  %number = extractvalue { i64, i1 } %both, 0
  %is_int = extractvalue { i64, i1 } %both, 1
  br i1 %is_int, label %choose, label %give_up
choose:
  %fields = phi ptr [%object, %maybe_pythons], [%its_fields, %read_tag]
  %tag = phi i64 [0, %maybe_pythons], [%number, %read_tag]
  %are_in_tuple = call i1 @is(ptr %fields, ptr %known, i64 $TUPLE_CLASS)
  br i1 %are_in_tuple, label %next_choice, label %give_up
next_choice:
  %tried = phi i64 [0, %choose], [%now_tried, %try]
  %is_unknown = icmp eq i64 %tried, %choices
  br i1 %is_unknown, label %give_up, label %try
try:
  %now_tried = add i64 %tried, 1
  %choice = getelementptr [2 x i64], ptr %plan, i64 %now_tried
  %header = call i64 @word(ptr %choice, i64 0)
  %this_tag = lshr i64 %header, 32
  %is_it = icmp eq i64 %this_tag, %tag
  br i1 %is_it, label %count, label %next_choice
count:
  %shifted = lshr i64 %header, 12
  %wanted = and i64 %shifted, 1048575
  %given = call i64 @PyTuple_Size(ptr %fields)
  %has_count = icmp eq i64 %given, %wanted
  br i1 %has_count, label %make, label %give_up
make:
  %is_bare = icmp eq i64 %wanted, 0
  br i1 %is_bare, label %immediate, label %allocate
immediate:
  %bare = call i64 @boxed(ptr %vm, i64 %kind, i64 %tag)
  ret i64 %bare
allocate:
  %field_bytes = shl i64 %wanted, 3
  %bytes = add i64 %field_bytes, 16
  %made = call ptr @new(ptr %vm, i64 %bytes, i64 %header)
  %plans = call ptr @address(ptr %choice, i64 1)
  %is_refused = icmp eq ptr %made, null
  br i1 %is_refused, label %give_up, label %next_field
next_field:
  %left = phi i64 [%wanted, %allocate], [%position, %push]
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %done, label %field
field:
  %position = sub i64 %left, 1
  %task = call ptr @new(ptr %vm, i64 48, i64 $SCALAR)
  %has_no_room = icmp eq ptr %task, null
  br i1 %has_no_room, label %give_up, label %push
push:
  %others = load ptr, ptr %tasks
  %item = call ptr @PyTuple_GetItem(ptr %fields, i64 %position)
  %item_plan = call ptr @address(ptr %plans, i64 %position)
  %body = getelementptr i64, ptr %made, i64 2
  %place = getelementptr i64, ptr %body, i64 %position
  %task.2 = insertvalue [4 x ptr] poison, ptr %others, 0
  %task.3 = insertvalue [4 x ptr] %task.2, ptr %item, 1
  %task.4 = insertvalue [4 x ptr] %task.3, ptr %item_plan, 2
  %task.5 = insertvalue [4 x ptr] %task.4, ptr %place, 3
  %task.body = getelementptr %Task, ptr %task, i64 0, i32 2
  store [4 x ptr] %task.5, ptr %task.body
  store ptr %task, ptr %tasks
  br label %next_field
done:
  %word = ptrtoint ptr %made to i64
  ret i64 %word
give_up:
  ret i64 0
}

; %seen is an empty dict, for keeping shared parts shared. A plan lies on 64 bytes of its own, among
; fewer than 4,096 such, so its address and an object's make one key. After giving up, the heap holds
; objects that are half made, and has to be cleared.
define i64 @vm_read(ptr %vm, ptr %root, ptr %root_plan, ptr %known, ptr %seen) #0 {
entry:
  %tasks = alloca ptr
  %result = alloca i64
  store ptr null, ptr %tasks
  br label %visit
visit:
  %object = phi ptr [%root, %entry], [%next_object, %pop]
  %plan = phi ptr [%root_plan, %entry], [%next_plan, %pop]
  %place = phi ptr [%result, %entry], [%next_place, %pop]
  %object_bits = ptrtoint ptr %object to i64
  %plan_bits = ptrtoint ptr %plan to i64
  %high = shl i64 %object_bits, 12
  %line = lshr i64 %plan_bits, 6
  %low = and i64 %line, 4095
  %identity = or i64 %high, %low
  %key = call ptr @PyLong_FromLongLong(i64 %identity)
  %has_no_key = icmp eq ptr %key, null
  br i1 %has_no_key, label %give_up, label %look_up
look_up:
  %earlier = call ptr @PyDict_GetItem(ptr %seen, ptr %key)
  %is_new = icmp eq ptr %earlier, null
  br i1 %is_new, label %read, label %share
share:
  %both = call { i64, i1 } @integer(ptr %earlier, ptr %known)
  %shared = extractvalue { i64, i1 } %both, 0
  call void @retain(i64 %shared)
  br label %store
read:
  %kind = load i64, ptr %plan
  %is_tensor = icmp eq i64 %kind, $TENSOR
  br i1 %is_tensor, label %tensor, label %compound
tensor:
  %tensor_word = call i64 @read_tensor(ptr %vm, ptr %object, ptr %plan, ptr %known)
  br label %was_read
compound:
  %compound_word = call i64 @read_compound(ptr %vm, ptr %object, ptr %plan, ptr %known, ptr %tasks)
  br label %was_read
was_read:
  %made = phi i64 [%tensor_word, %tensor], [%compound_word, %compound]
  %is_immediate = trunc i64 %made to i1
  br i1 %is_immediate, label %store, label %number
number:
  %value = call ptr @PyLong_FromLongLong(i64 %made)
  %has_no_value = icmp eq ptr %value, null
  br i1 %has_no_value, label %store, label %remember
remember:
  call i32 @PyDict_SetItem(ptr %seen, ptr %key, ptr %value)
  call void @Py_DecRef(ptr %value)
  br label %store
store:
  %word = phi i64 [%shared, %share], [%made, %was_read], [0, %number], [%made, %remember]
  call void @Py_DecRef(ptr %key)
  store i64 %word, ptr %place
  %has_given_up = icmp eq i64 %word, 0
  br i1 %has_given_up, label %give_up, label %continue
continue:
  %task = load ptr, ptr %tasks
  %is_over = icmp eq ptr %task, null
  br i1 %is_over, label %done, label %pop
pop:
  %whole = load %Task, ptr %task
  %others = extractvalue %Task %whole, 2
  %next_object = extractvalue %Task %whole, 3
  %next_plan = extractvalue %Task %whole, 4
  %next_place = extractvalue %Task %whole, 5
  store ptr %others, ptr %tasks
  call void @recycle(ptr %vm, ptr %task)
  br label %visit
done:
  call void @PyErr_Clear()
  %root_word = load i64, ptr %result
  ret i64 %root_word
give_up:
  call void @PyErr_Clear()
  ret i64 0
}
