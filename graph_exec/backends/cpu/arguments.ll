; Follows a parallel loop's argument table, which `arguments.py` writes and explains.

%Step = type { i64, i64, i64, i64 }

; Stores the word that each step gives in %words, and returns the address of the loop's extent.
; %addresses has a position in %table and an offset for each of the kernel's buffers.
define internal ptr @follow(ptr %listed, ptr %table, ptr %addresses, ptr %words) #0 {
entry:
  %count = load i64, ptr %listed
  %first.at = getelementptr i64, ptr %listed, i64 1
  %steps = getelementptr i64, ptr %listed, i64 2
  br label %each
each:
  %number = phi i64 [0, %entry], [%next, %store]
  %step.at = getelementptr %Step, ptr %steps, i64 %number
  %step = load %Step, ptr %step.at
  %kind = extractvalue %Step %step, 0
  %a = extractvalue %Step %step, 1
  %b = extractvalue %Step %step, 2
  %c = extractvalue %Step %step, 3
  switch i64 %kind, label %compute [i64 0, label %store
                                    i64 1, label %address]
address:
  %place.at = getelementptr { i64, i64 }, ptr %addresses, i64 %a
  %place = load { i64, i64 }, ptr %place.at
  %slot = extractvalue { i64, i64 } %place, 0
  %offset = extractvalue { i64, i64 } %place, 1
  %base = call i64 @word(ptr %table, i64 %slot)
  %start = add i64 %base, %offset
  br label %store
compute:
  %x = call i64 @word(ptr %words, i64 %a)
  switch i64 %kind, label %term [i64 2, label %element
                                 i64 4, label %product
                                 i64 5, label %quotient
                                 i64 6, label %choice]
element:
  %sizes = inttoptr i64 %x to ptr
  %size = call i64 @word(ptr %sizes, i64 %b)
  br label %store
term:
  %scaled = mul i64 %x, %b
  %addend = call i64 @word(ptr %words, i64 %c)
  %sum = add i64 %scaled, %addend
  br label %store
product:
  %factor = call i64 @word(ptr %words, i64 %b)
  %times = mul i64 %x, %factor
  br label %store
quotient:
  %divisor = call i64 @word(ptr %words, i64 %b)
  %floor = call i64 @floor_quotient(i64 %x, i64 %divisor)
  br label %store
choice:
  %is_positive = icmp sgt i64 %x, 0
  %which = select i1 %is_positive, i64 %b, i64 %c
  %chosen = call i64 @word(ptr %words, i64 %which)
  br label %store
store:
  %given = phi i64 [%a, %each], [%start, %address], [%size, %element], [%sum, %term],
                   [%times, %product], [%floor, %quotient], [%chosen, %choice]
  %given.at = getelementptr i64, ptr %words, i64 %number
  store i64 %given, ptr %given.at
  %next = add i64 %number, 1
  %is_more = icmp ult i64 %next, %count
  br i1 %is_more, label %each, label %done
done:
  %first = load i64, ptr %first.at
  %extent.at = getelementptr i64, ptr %words, i64 %first
  ret ptr %extent.at
}

define internal i64 @word(ptr %words, i64 %number) alwaysinline #0 {
  %at = getelementptr i64, ptr %words, i64 %number
  %word = load i64, ptr %at
  ret i64 %word
}

; It divides magnitudes, which cannot trap. Rounding a negative quotient down rounds its magnitude up.
define internal i64 @floor_quotient(i64 %a, i64 %b) alwaysinline #0 {
entry:
  %is_zero = icmp eq i64 %b, 0
  br i1 %is_zero, label %zero, label %divide
zero:
  ret i64 0
divide:
  %signs = xor i64 %a, %b
  %is_negative = icmp slt i64 %signs, 0
  %a.size = call i64 @llvm.abs.i64(i64 %a, i1 false)
  %b.size = call i64 @llvm.abs.i64(i64 %b, i1 false)
  %most = sub i64 %b.size, 1
  %bias = select i1 %is_negative, i64 %most, i64 0
  %dividend = add i64 %a.size, %bias
  %size = udiv i64 %dividend, %b.size
  %negative = sub i64 0, %size
  %quotient = select i1 %is_negative, i64 %negative, i64 %size
  ret i64 %quotient
}
