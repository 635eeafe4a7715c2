-- Ends each owner's hold or its wait, and wakes who is next. It touches no hold
-- but its owner's, and may be repeated.
--
-- A yield gives back one server's part of a quorum that was not reached, and goes
-- on waiting. Done leaves a mark in the place of the hold.

--include args
--include channel

local listened = manner == 'quiet' and try('PUBSUB', 'CHANNELS', 'redisson*')
local silent = listened and not listened.err and #listened == 0

-- announce tells Redisson's waiters of a release, and returns whether anyone
-- listens. A message only ever saves time, so one that an ACL or an old server
-- refuses is no error.
local function announce(key)
  if silent then
    return false
  end
  local channel, message = release_channel(key, mode ~= 'x'), mode == 'w' and '1' or '0'
  local heard = try(cluster == '' and 'PUBLISH' or 'SPUBLISH', channel, message)
  if cluster == 'everywhere' or cluster ~= '' and heard ~= 0 and not tonumber(heard) then
    heard = (tonumber(heard) or 0) + (tonumber(try('PUBLISH', channel, message)) or 0)
  end
  return heard ~= 0 and tonumber(heard)
end

-- Most releases are of plain locks that no one waits for, and end here.
local dropped, announced = 0, nil
if verb == 'release' and mode == 'x' and keep == '0' then
  while dropped < n and try('HDEL', KEYS[dropped + 1], ARGV[owners + 1 + (one_owner and 0 or dropped)]) == 1 do
    dropped = dropped + 1
  end
  if dropped == n and unwanted() then
    while not announce(KEYS[first]) do
      if first == n or silent then
        return 0
      end
      first = first + 1
    end
    announced = first
  end
end

--include helpers
--include look
--include data
--include queue
--include wake

-- Mostly no one waits for any key of a batch, and one command shows it.
local unqueued = n > 1 and cluster == '' and verb ~= 'yield' and try('EXISTS', unpack(ARGV, 2, n + 1)) == 0

-- Each unlock ends the owner's hold. It returns the reply, and whether the key
-- has come free.
local unlock

if mode ~= 'r' then
  -- With keep, the key stays taken under a field that no late renewal or release
  -- can match.
  function unlock(key, owner, i, found, kept)
    local held = i <= dropped or on_hash('HDEL', key, field_of(owner)) == 1
    local kind, its_mode = kept and OURS or FREE, nil
    -- On a Cluster, to look is an error once the key is gone from a slot that moves.
    if not kept and (mode == 'w' and cluster == '' or (found or unqueued) and try('EXISTS', key) == 1) then
      local _
      kind, _, its_mode = look(key, owner)
    end
    if not held then
      return kind >= COUNTS and OVERWRITTEN or NOT_YOURS, kind == FREE
    elseif kind >= COUNTS or (kind == BARE and mode == 'x') then
      if mode == 'w' and its_mode == 'write' then
        call('HDEL', key, 'mode')
      end
      spare(key, tonumber(lease))
      return DATA, true
    end
    if mode == 'w' and keep == '0' then
      call('DEL', key)
    end
    return nil, true
  end
else
  --include readers

  -- settle drops the readers whose leases have ended, and returns the longest of
  -- the rest, and whether the hash has data in it. A lease of enough settles it.
  local function settle(key, i, enough)
    local fields, longest, data = call('HGETALL', key), 0, false
    for f = 1, #fields, 2 do
      local settled = longest > 0 and longest >= enough
      if settled and f > 2 * FEW then -- a later release will find any data
        break
      end
      local kind = kind_of(fields[f], fields[f + 1])
      data = data or kind >= COUNTS
      if (kind == OURS or kind == REDISSON) and not settled then
        local most = -1
        for nth = 1, tonumber(fields[f + 1]) or 0 do
          most = math.max(most, lease_left(i, fields[f], nth) or -1)
        end
        if most < 0 then
          call('HDEL', key, fields[f])
        end
        longest = math.max(longest, most)
      end
    end
    return longest, data
  end

  function unlock(key, owner, i)
    local kind, mine, its_mode, _, size = look(key, owner)
    if not mine then
      return kind >= COUNTS and OVERWRITTEN or NOT_YOURS, kind == FREE
    elseif size == 2 and its_mode == 'read' and cluster == '' then -- the only reader has nothing to settle
      return call('DEL', key, lease_name(i, owner, 1)) < 2 and NOT_YOURS or nil, true
    end
    local left, name = lease_left(i, owner, 1)
    local expiry, reply = call('PTTL', key), not left and NOT_YOURS or nil
    call('HDEL', key, owner)
    if left then
      call('DEL', name)
    end
    -- If the hash outlives this lease, its expiry is another reader's and stays.
    -- Among many, looking at each on every release would stall Redis.
    if left and left < expiry - SAME_MS and kind < COUNTS and call('HLEN', key) > FEW then
      return nil, false
    end
    -- Redisson may have cut the hash's expiry, and then it says nothing of the others.
    local enough = left and left > expiry + SAME_MS and math.huge or expiry - SAME_MS
    local longest, data = settle(key, i, enough)
    if data then
      if longest == 0 and its_mode == 'read' then
        call('HDEL', key, 'mode')
      end
      spare(key, math.max(longest, tonumber(lease)))
      return reply or DATA, longest == 0
    elseif longest == 0 then
      call('DEL', key)
    elseif longest < enough then
      call('PEXPIRE', key, int(longest))
    end
    return reply, longest == 0
  end
end

local function run(key, owner, i)
  -- The field that keeps the key goes in first, or the key would vanish with the
  -- owner's. A full server lets a script write only after a deletion, even an idle one.
  local kept = false
  if keep ~= '0' then
    local field = field_of(owner .. (verb == 'done' and ':done' or ':minhold'))
    local kind, mine = look(key, field_of(owner))
    if mine and kind < COUNTS then
      kept = try('HSET', key, field, '1') == 1 or call('HDEL', key, field) and call('HSET', key, field, '1')
    elseif verb == 'done' and not mine and select(2, look(key, field)) then
      call('PEXPIRE', key, keep) -- a repeat must write, for WAIT to confirm it
      return nil
    end
  end
  local queue, found = ARGV[1 + i], false
  if not unqueued then
    queue, found = open_queue(i)
  end
  local reply, free = unlock(key, owner, i, found, kept)
  if kept then
    call('PEXPIRE', key, keep) -- last, since it deletes the key if Redis is held up for that long
  end
  local held = not reply or reply == DATA
  local heard = i == announced or held and free and announce(key)
  if not queue then
    return reply
  elseif verb == 'yield' then
    -- It wakes only those ahead, so that two who yield cannot keep waking each other.
    join(queue, place_of(owner), ticket, PLACE_MS)
    wake(key, queue, true, place_of(owner))
    return nil
  end
  if found and not held then
    leave(queue, place_of(owner))
  end
  local courteous = heard or held and mode == 'r'
  local draining = courteous and found and leave(queue, REDISSON_PLACE) > 0 and mode == 'r'
  if found then
    -- After a minimum hold the next waiter must learn the new expiry.
    wake(key, queue, free, nil, verb == 'done')
  end
  if courteous and (heard or not free) then
    stand_back(key, queue, free, draining)
  end
  return reply
end

--include each
