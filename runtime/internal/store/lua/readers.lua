-- Readers. Each has a field in the lock's hash and a string whose expiry is its
-- lease. The hash lives as long as the longest of them.

local function lease_name(i, owner, nth)
  return extra(i) .. ':' .. owner .. ':rwlock_timeout:' .. nth
end

-- lease_left returns the milliseconds left of a reader's nth hold on the ith key,
-- or nil if it has ended, and the name of its string. PTTL alone would declare a
-- live reader dead if its string had not yet followed the hash to another master.
local function lease_left(i, owner, nth)
  local name = lease_name(i, owner, nth)
  return count_settled(KEYS[i], name) == 2 and call('PTTL', name) or nil, name
end
