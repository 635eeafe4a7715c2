-- Tells locks from data, for the operator's scripts.

--include args
--include helpers
--include readers

-- Our owner ends in a process ID and a host. Redisson's is a UUID and a thread's
-- number.
local LOCKGEN = '^lg%d+:[%w_-]+:%w+:(%d' .. string.rep('%d?', 9) .. ')@([%w_.-]*)$'
local REDISSON = '^' .. string.gsub('xxxxxxxx%-xxxx%-xxxx%-xxxx%-xxxxxxxxxxxx', 'x', '%%x') .. ':%-?%d+$'

-- A longer time would not survive cjson's 14 digits.
local LONGEST_MS = 9e12

local function without_suffix(text, suffix)
  if string.sub(text, -#suffix) == suffix then
    return string.sub(text, 1, -#suffix - 1), true
  end
  return text, false
end

-- identify says who an owner is, or returns nil if the text is no owner.
local function identify(owner)
  local rest, minhold = without_suffix(owner, ':minhold')
  local done
  rest, done = without_suffix(rest, ':done')
  local pid, host = string.match(string.gsub(rest, '#%d+$', ''), LOCKGEN)
  if pid then
    return { owner = owner, client = 'lockgen', pid = tonumber(pid), host = host, minhold = minhold, done = done }
  elseif find(owner, REDISSON) then
    return { owner = owner, client = 'redisson' }
  end
end

-- describe returns a lock's kind, expiry and holders, or nil if the key is not a
-- lock. A lock is a hash that expires, and has nothing in it but owners with
-- their hold counts: one, or else a mode and any number. The cheapest tests come
-- first, and none reads all of a large hash that has no mode.
local function describe(key)
  local left = call('PTTL', key)
  local size = left >= 0 and on_hash('HLEN', key)
  if not size then
    return nil
  end
  local mode = size > 1 and call('HGET', key, 'mode')
  if size > 1 and mode ~= 'read' and mode ~= 'write' then
    return nil
  end

  local fields, holders, written = call('HGETALL', key), {}, false
  for i = 1, #fields, 2 do
    if not mode or fields[i] ~= 'mode' then
      local owner, writes = without_suffix(fields[i], ':write')
      local holder = find(fields[i + 1], '^[1-9]%d?%d?%d?%d?$') and identify(owner)
      if not holder or (writes and mode ~= 'write') then
        return nil
      end
      holder.mode = writes and 'write' or mode and 'read' or 'exclusive'
      holder.count, holder.left = tonumber(fields[i + 1]), math.min(left, LONGEST_MS)
      holders[#holders + 1], written = holder, written or writes
    end
  end
  if mode == 'write' and not written then
    return nil
  end
  return { kind = holders[1].done and 'done' or mode or 'exclusive', left = math.min(left, LONGEST_MS), holders = holders }
end
