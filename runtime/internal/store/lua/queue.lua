-- The queue of processes that wait for a key: one sorted set, with two members
-- for each waiter.
--
--   PLACE    scored by its ticket, the time at which it first asked
--   -PLACE   scored by minus the time at which it lapses, unless it asks again
--
-- PLACE is "r" for a reader or "w" for anyone else, then the owner. The queue
-- decides who is next; exclusion never rests on it.

-- A waiter asks again every half second, so it can be late and keep its place.
local PLACE_MS = '1200' -- as text, which saves Redis the conversion

-- Redisson's waiters do not queue, and are given this place. Once the key is free it
-- lasts only a moment, since they do not give it up either.
local REDISSON_PLACE, MOMENT_MS = 'wredisson', 50

-- place_of drops the attempt number that a quorum adds to its owners.
local function place_of(owner)
  return (mode == 'r' and 'r' or 'w') .. string.match(owner, '^[^#]+')
end

-- open_queue returns the ith key's queue, and false if neither of the two exists.
-- While their slot moves to another master it returns no queue, and waiters poll:
-- a queue begun on the new master would make the move of the old one fail.
local function open_queue(i)
  if n == 1 and cluster == '' then -- a lone key mostly gets here because one does
    return ARGV[2], true
  end
  local found = (cluster ~= '' and try or call)('EXISTS', KEYS[i], ARGV[1 + i])
  if type(found) == 'number' then
    return ARGV[1 + i], found > 0
  end
  return nil, true
end

-- join takes a place for ms milliseconds, or refreshes it. LT keeps the first
-- ticket and the latest lapse.
local function join(queue, place, rank, ms)
  call('ZADD', queue, 'LT', rank ~= '' and rank or int(micros()), place, int(-micros() - ms * 1000), '-' .. place)
  call('PEXPIRE', queue, PLACE_MS)
end

local function leave(queue, place)
  return call('ZREM', queue, place, '-' .. place)
end

-- alive returns the milliseconds until a place lapses. If it has lapsed, alive
-- removes it and returns nil.
local function alive(queue, place)
  local left = -(tonumber(call('ZSCORE', queue, '-' .. place)) or 0) - micros()
  if left > 0 then
    return math.ceil(left / 1000)
  end
  leave(queue, place)
end

local function places(queue, last_ticket, count)
  return call('ZRANGEBYSCORE', queue, '0', last_ticket, 'LIMIT', '0', count)
end
