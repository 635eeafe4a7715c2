-- Takes each key, or its place in the key's queue. It may be repeated.
--
-- The reply for a key that is granted is its fencing token, if any. For one that
-- is busy it is a list: the milliseconds after which to ask again; the channel on
-- which to hear of the release if the holder is another client; and 1 if what is
-- in the way may be data, or 2 if the key is marked done.

--include keys

-- Most calls are for plain keys that no one holds or wants, and end here. A key
-- that meets an error is left to the rest, which reports it.
local plain = #ARGV == n + 2 and string.match(ARGV[1], '^acquire,x,(%d+)')
local free = plain and unwanted()
while free and try('HSET', KEYS[first], ARGV[n + 2], '1') == 1 and try('PEXPIRE', KEYS[first], plain) == 1 do
  if first == n then
    return 0
  end
  first = first + 1
end

--include header

free = free or not plain and one_owner and unwanted()

-- hold writes the hash. left is its PTTL, if it exists.
local function hold(key, owner, _, left)
  if mode == 'x' then
    call('HSET', key, owner, '1')
  elseif mode == 'w' then
    call('HSET', key, 'mode', 'write', owner .. ':write', '1')
  else
    call('HSET', key, 'mode', 'read', owner, '1')
  end
  if not left or left < tonumber(lease) then
    call('PEXPIRE', key, lease)
  end
end

local run = hold

-- Lua makes every function anew on each call, which costs Redis more than taking
-- a key. So the rest is made only where it is needed.
if not free or mode == 'r' or token ~= '' then
  --include helpers
  --include fence

  -- What is likeliest to fail comes first, while there is nothing to undo.
  local function grant(key, owner, i, left)
    local granted = token ~= '' and fence(key, extra(i)) or nil
    if mode == 'r' then
      call('SET', extra(i) .. ':' .. owner .. ':rwlock_timeout:1', '1', 'PX', lease)
    end
    hold(key, owner, i, left)
    return granted
  end
  run = grant

  if not free then
    --include look
    --include queue
    --include channel

    -- blocked returns nil if no one ahead of a place keeps it out. Otherwise it
    -- returns the milliseconds until the first who does would lapse.
    local function blocked(queue, place, held)
      repeat
        local ahead = places(queue, ticket ~= '' and ticket or '+inf', mode == 'r' and '-1' or '1')
        for _, other in ipairs(ahead) do
          if other == place then
            return nil
          end
          local left = not (mode == 'r' and find(other, '^r')) and alive(queue, other)
          if left and left > MOMENT_MS and other == REDISSON_PLACE and not held then
            call('ZADD', queue, int(-micros() - MOMENT_MS * 1000), '-' .. other)
            return MOMENT_MS
          elseif left then
            return left
          end
        end
      until mode == 'r' or #ahead == 0
    end

    function run(key, owner, i)
      local queue, found = open_queue(i)
      if not found then
        return grant(key, owner, i)
      end

      -- Not every server gives a deleted hash the PTTL of a missing key.
      local kind, mine, its_mode, done = look(key, field_of(owner))
      local left = kind ~= FREE and call('PTTL', key)
      if left == -1 or kind == OTHER then
        return DATA
      end

      local place, queueing, retry = place_of(owner), queue and manner == 'queue', nil
      if mine or (not left and manner == 'barge') then
        retry = nil
      elseif not left or (mode == 'r' and its_mode == 'read' and kind < COUNTS) then
        -- Tickets can be equal. Unless the set has ordered a waiter before it looks,
        -- two may each find the other ahead, and neither be woken.
        if queueing and ticket ~= '' then
          join(queue, place, ticket, PLACE_MS)
        end
        retry = queue and blocked(queue, place, left)
      else
        retry = left + 1
      end

      if not retry then
        local granted = grant(key, owner, i, left)
        if queueing then
          leave(queue, place)
        end
        return granted
      end
      if queueing then
        join(queue, place, ticket, PLACE_MS)
      end
      local listen = queueing and (kind == REDISSON or kind == COUNTS)
      return { retry, listen and release_channel(key, its_mode) or '', kind >= COUNTS and 1 or done and 2 or 0 }
    end
  end
end

--include each
