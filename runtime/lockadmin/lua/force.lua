-- Takes KEYS[1] from those of its holders who are among the owners. Returns how
-- many holds it ended, and how many of their processes could not be told.

local function release(KEYS, ARGV)
  --include release
end

local key, named = KEYS[1], {}
for i = owners + 1, #ARGV do
  named[ARGV[i]] = true
end

local lock, ending, leases, untold = describe(key), {}, {}, 0
for _, holder in ipairs(lock and lock.holders or {}) do
  if named[holder.owner] then
    -- A writer goes first: a reader's release would drop it unannounced.
    table.insert(ending, holder.mode == 'write' and 1 or #ending + 1, holder)
    for nth = 1, holder.mode == 'read' and holder.count or 0 do
      local left, name = lease_left(1, holder.owner, nth)
      leases[#leases + 1] = name
      if nth == 1 and not left then -- or its release would not be announced
        call('SET', name, '1', 'PX', int(lock.left + 1))
      end
    end
  end
end

-- Holders hear before waiters do. They check once this script has ended.
for _, holder in ipairs(ending) do
  local channel = not holder.minhold and not holder.done and process_channel(holder.owner)
  if channel and type(try('PUBLISH', channel, 'd' .. key)) ~= 'number' then
    untold = untold + 1
  end
end
for _, holder in ipairs(ending) do
  local letter = ({ exclusive = 'x', read = 'r', write = 'w' })[holder.mode]
  local args = { (string.gsub(ARGV[1], '^%l+,%l', 'release,' .. letter)), ARGV[2], letter == 'r' and extra(1) or nil }
  args[#args + 1] = holder.owner
  local replies = release(KEYS, args)
  if replies ~= 0 and type(replies[2]) == 'string' then
    return redis.error_reply(replies[2])
  end
end
for _, name in ipairs(leases) do
  try('DEL', name)
end
return { #ending, untold }
