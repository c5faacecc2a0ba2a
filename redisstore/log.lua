-- Runs a batch of operations: ARGV[i] on the log in KEYS[i]. Each has its own
-- reply or error. Times are microseconds. docs/redis.md describes the value.
--
-- Every operation reads all it needs before it writes, and a key is only ever
-- created by a SET with its TTL, so an error leaves no key damaged or immortal.

local CHARGE, CORRECT, HISTORY, RESET = 1, 3, 4, 5 -- 2 is a peek
local HEADER, HEADER_SIZE = '<i7I7I7i7i7I7I7I4I4I4', 61
local ENTRY, ENTRY_SIZE = '<i7I7', 14
local PAGE = 16 -- entries read at a time; a log no longer is rewritten whole
local FRONT_END = tostring(HEADER_SIZE + PAGE * ENTRY_SIZE - 1)
local WRAP = 2 ^ 52 -- running totals wrap here, so that their sums stay exact
local SECOND = 1e6
-- TTLs run on real time even while an injected clock stands still.
local INJECTED_GRACE = 300 * SECOND

local call, pack, unpack, format = redis.call, struct.pack, struct.unpack, string.format
local floor, max, min = math.floor, math.max, math.min

-- The open log: its key, header, first page, and the other page read last.
local key, front, page, pageStart
local id, keep, heldKeep, heldUntil, newest, base, total, head, size, capacity
-- The operation's clock: its reading, and whether it is the caller's.
local shown, injected
local starts = {}

-- Some versions of Redis would turn a number into an argument such as 1e+8.
local function decimal(n) return format('%d', n) end

local function read(position, count)
  local from = HEADER_SIZE + position * ENTRY_SIZE
  if position + count <= PAGE then return front:sub(from + 1, from + count * ENTRY_SIZE) end
  return call('GETRANGE', key, decimal(from), decimal(from + count * ENTRY_SIZE - 1))
end

-- entry returns the stamp and the running total of entry i, counted from 0.
local function entry(i)
  local position = (head + i) % capacity
  if position < PAGE then return unpack(ENTRY, front, HEADER_SIZE + position * ENTRY_SIZE + 1) end
  local offset = position % PAGE
  if pageStart ~= position - offset then
    pageStart = position - offset
    page = read(pageStart, PAGE)
  end
  return unpack(ENTRY, page, offset * ENTRY_SIZE + 1)
end

-- entries returns the bytes of the entries from i on.
local function entries(i)
  if i == size then return '' end
  local position, count = (head + i) % capacity, size - i
  if position + count <= capacity then return read(position, count) end
  return read(position, capacity - position) .. read(0, position + count - capacity)
end

local function before(i)
  if i == 0 then return base end
  local _, running = entry(i - 1)
  return running
end

-- search returns the first index from least on at which found holds, or size.
-- It gallops away from guess, so its cost grows with the distance alone.
local function search(least, guess, found, a, b)
  local low, high, step = guess, guess, 1
  while low > least and found(low - 1, a, b) do
    low, high, step = max(low - step, least), low - 1, step * 2
  end
  while high < size and not found(high, a, b) do
    low, high, step = high + 1, min(high + step, size), step * 2
  end
  while low < high do
    local middle = floor((low + high) / 2)
    if found(middle, a, b) then high = middle else low = middle + 1 end
  end
  return low
end

local function isAfter(i, cutoff) return (entry(i)) > cutoff end
local function covers(i, from, units) return (before(i + 1) - from) % WRAP >= units end

-- firstAfter returns the index of the first entry later than cutoff. It guesses
-- that the entries are evenly spread.
local function firstAfter(cutoff)
  if size == 0 or newest <= cutoff then return size end
  local oldest = entry(0)
  if oldest > cutoff then return 0 end
  return search(1, 1 + floor((size - 1) * (cutoff - oldest) / (newest - oldest)), isAfter, cutoff)
end

-- covering returns the stamp with whose expiry the entries from first on have
-- given back units. An entry being added, stamped pending, is the last of them.
local function covering(first, units, pending)
  if units > 1 then first = search(first, first, covers, before(first), units) end
  if first == size then return pending end
  return (entry(first))
end

local function expires() return max(newest + keep, heldUntil) end

local function header()
  return pack(HEADER, id, keep, heldKeep, heldUntil, newest, base, total, head, size, capacity)
end

-- open loads the log, or an empty one if it is missing or has expired.
local function open(now, newID)
  front, pageStart = call('GETRANGE', key, '0', FRONT_END), nil
  if front ~= '' then
    if #front > HEADER_SIZE then
      id, keep, heldKeep, heldUntil, newest, base, total, head, size, capacity = unpack(HEADER, front)
    end
    if #front <= HEADER_SIZE or #front ~= HEADER_SIZE + min(capacity, PAGE) * ENTRY_SIZE
        or size > capacity or head >= capacity then
      error('the key holds a string that is not a log', 0)
    end
    if now < expires() then return end
  end
  id, keep, heldKeep, heldUntil, newest, base, total, head, size, capacity = newID, 0, 0, now, now, 0, 0, 0, 0, 0
end

-- retain makes window the longest in force. After a move to a shorter one,
-- entries are held for the longer until the last older one has run out.
local function retain(now, window)
  if now >= heldUntil then
    heldKeep = 0
    if window < keep then heldKeep, heldUntil, keep = keep, expires(), window end
  end
  keep = max(keep, window)
end

-- A key dies on a whole second, so a busy one seldom needs its TTL renewed.
local function death() return (floor(expires() / SECOND) + 1) * SECOND end

-- ttl has 10 ms to spare, because Redis rounds its own clock.
local function ttl()
  return decimal((death() - shown + (injected and INJECTED_GRACE or 0)) / 1000 + 10)
end

local function writeEntries(i, bytes)
  local position = (head + i) % capacity
  local room = (capacity - position) * ENTRY_SIZE
  if #bytes > room then
    call('SETRANGE', key, decimal(HEADER_SIZE), bytes:sub(room + 1))
    bytes = bytes:sub(1, room)
  end
  call('SETRANGE', key, decimal(HEADER_SIZE + position * ENTRY_SIZE), bytes)
end

local function writeHeader(oldDeath)
  call('SETRANGE', key, '0', header())
  if injected or death() ~= oldDeath then call('PEXPIRE', key, ttl()) end
end

-- append drops the oldest entries and adds one.
local function append(dropped, stamp, cost, oldDeath)
  if dropped > 0 then base, head, size = before(dropped), (head + dropped) % capacity, size - dropped end
  newest, total = stamp, (total + cost) % WRAP
  local added = pack(ENTRY, stamp, total)
  if capacity > PAGE and size < capacity and size >= capacity / 4 then
    writeEntries(size, added)
    size = size + 1
    return writeHeader(oldDeath)
  end
  local kept = entries(0)
  head, size = 0, size + 1
  capacity = size > PAGE and floor(size * 1.25) or size
  local spare = capacity > size and string.rep('\0', (capacity - size) * ENTRY_SIZE) or ''
  call('SET', key, header() .. kept .. added .. spare, 'PX', ttl())
end

-- decide replies with whether cost fits, the receipt, the time, and for each
-- rate the units remaining and the times at which they grow and cost fits.
local function decide(charge, now, stamp, cost, longest, args, from)
  local oldKeep, oldDeath, fits, dropped = keep, death(), true, nil
  retain(now, longest)
  local horizon = max(keep, heldKeep)
  for at = from, #args, 16 do
    local limit, window = unpack('<dd', args, at)
    starts[at] = firstAfter(now - window)
    fits = fits and (total - before(starts[at])) % WRAP + cost <= limit
    if window == horizon then dropped = starts[at] end
  end
  local admitted = charge and fits

  local reply = pack('<dddd', fits and 1 or 0, id, stamp, injected and now or shown)
  for at = from, #args, 16 do
    local limit, window = unpack('<dd', args, at)
    local used = (total - before(starts[at])) % WRAP + (admitted and cost or 0)
    local resetAt, retryAt = -math.huge, -math.huge
    if used > 0 then resetAt = covering(starts[at], max(used - limit, 0) + 1, stamp) + window end
    if used + cost > limit then retryAt = covering(starts[at], used + cost - limit, stamp) + window end
    reply = reply .. pack('<ddd', max(limit - used, 0), resetAt, retryAt)
  end

  if admitted then
    append(dropped or firstAfter(now - horizon), stamp, cost, oldDeath)
  elseif charge and keep > oldKeep then -- the log must last as long as the wait that it gave
    writeHeader(oldDeath)
  end
  return reply
end

-- reprice changes the cost of entry i by change, and removes it if told to.
local function reprice(i, change, remove)
  if remove and size == 1 then return call('DEL', key) end
  local later, moved = entries(remove and i + 1 or i), {}
  for at = 1, #later, ENTRY_SIZE do
    local stamp, running = unpack(ENTRY, later, at)
    moved[#moved + 1] = pack(ENTRY, stamp, (running + change) % WRAP)
  end
  writeEntries(i, table.concat(moved))
  total, size = (total + change) % WRAP, remove and size - 1 or size
  writeHeader(death())
end

-- correct reprices the newest entry with this stamp and charge. Entries alike
-- in both are interchangeable.
local function correct(now, charged, longest, logID, stamp, final)
  if logID ~= id or now - stamp >= longest then return end
  for i = search(0, size, isAfter, stamp) - 1, 0, -1 do
    local at, running = entry(i)
    if at < stamp then return end
    if (running - before(i)) % WRAP == charged then
      return reprice(i, min(final - charged, WRAP - 1 - (total - base) % WRAP), final == 0)
    end
  end
end

local time = call('TIME')
local serverNow = time[1] * SECOND + time[2]

local function run(i)
  local args = ARGV[i]
  local operation, callersClock, now, stamp, cost, longest, at = unpack('<dddddd', args)
  key, injected = KEYS[i], callersClock == 1
  if operation == RESET then
    call('DEL', key)
    return ''
  end
  if not injected then now, stamp = serverNow, serverNow end
  shown = now
  open(now, serverNow + i)
  if stamp < newest then now, stamp = newest, newest end

  if operation == HISTORY then return entries(firstAfter(now - longest)) end
  if operation == CORRECT then
    correct(now, cost, longest, unpack('<ddd', args, at))
    return ''
  end
  return decide(operation == CHARGE, now, stamp, cost, longest, args, at)
end

local replies = {}
for i = 1, #KEYS do
  local ok, reply = pcall(run, i)
  replies[i] = ok and reply or {err = type(reply) == 'table' and reply.err or tostring(reply)}
end
return replies
