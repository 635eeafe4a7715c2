-- wake tells those who are next to ask again: the readers at the front of the
-- queue, or else the first waiter if the key is free. It wakes no one from the
-- place called stop on. If the work is done, it wakes everyone.
local function wake(key, queue, free, stop, done)
  local function tell(place)
    local channel = process_channel(string.sub(place, 2))
    if channel then
      try('PUBLISH', channel, 'w' .. key)
    end
  end

  local next_place
  repeat
    next_place = places(queue, '+inf', '1')[1]
    if not next_place or next_place == stop then
      return
    end
  until alive(queue, next_place)

  if not done and not find(next_place, '^r') then
    return free and tell(next_place)
  end
  for _, place in ipairs(places(queue, '+inf', '-1')) do
    if place == stop then
      return
    elseif done or find(place, '^r') then
      tell(place)
    elseif alive(queue, place) then
      return
    end
  end
end

-- stand_back gives Redisson's waiters, who do not queue, the first place: for a
-- moment if the key is free, or else until its readers have left. Then the queue
-- has a rest, so that a listener who wants no lock costs little.
local function stand_back(key, queue, free, draining)
  local REST_MS = 250
  local channel = release_channel(key, mode ~= 'x')
  local listeners = try('PUBSUB', 'NUMSUB', channel)[2] or 0
  if cluster ~= '' then
    listeners = listeners + (try('PUBSUB', 'SHARDNUMSUB', channel)[2] or 0)
  end
  if listeners > 0 and (draining or not alive(queue, 'rest')) then
    call('ZADD', queue, int(-micros() - REST_MS * 1000), '-rest')
    join(queue, REDISSON_PLACE, '0', free and MOMENT_MS or PLACE_MS)
  end
end
