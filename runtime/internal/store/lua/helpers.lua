-- Replies other than success, which is nil, and a fencing token.
local NOT_YOURS, DATA, OVERWRITTEN = -1, -2, -3

-- Expiries that one script set can differ a little, if Redis was held up.
local SAME_MS = 50

-- extra returns the ith key's fence counter, the stem of its readers' leases, or
-- the message to tell.
local function extra(i)
  return ARGV[n + 1 + i]
end

local function field_of(owner)
  return mode == 'w' and owner .. ':write' or owner
end

-- int rounds a number up and spells it in full, as tostring would not. Lua 5.4
-- refuses to format a fraction as an integer.
local function int(number)
  return string.format('%d', math.ceil(number))
end

-- micros returns the server's time in microseconds, read once a script.
local clock
local function micros()
  if not clock then
    local t = try('TIME')
    if t.err then
      error({ err = 'scripts may not call TIME on this server, and queues and fencing tokens need it: ' .. t.err })
    end
    clock = t[1] * 1000000 + t[2]
  end
  return clock
end

-- process_channel names the channel of the process that an owner belongs to,
-- or returns nil if the owner is another client's.
local function process_channel(owner)
  local process = string.match(owner, '^lg%d+:([^:]+):')
  return process and 'lockgen:wake:' .. process
end

-- on_hash runs a hash command, and returns nil if the key has another type.
local function on_hash(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then
    if not find(reply.err, 'WRONGTYPE', 1, true) then
      error(reply)
    end
    return nil
  end
  return reply
end

-- count_settled returns how many of a lock and one of its other keys exist. It
-- fails if a missing one may only be on another master, because their slot is
-- moving: Cluster refuses a command on both in just that case.
local function count_settled(key, other)
  local found = (cluster ~= '' and try or call)('EXISTS', key, other)
  if type(found) ~= 'number' then
    error({ err = 'the slot of this key may be moving: ' .. found.err })
  end
  return found
end
