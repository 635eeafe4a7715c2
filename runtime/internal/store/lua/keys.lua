-- Every script begins here. One call does the same thing to each of KEYS, and
-- ARGV[1] says what: see header.lua.
--
-- Three lists follow it, in the order of KEYS: the names of the queues; one more
-- text for each key if it needs one (see extra in helpers.lua); and the owners.
-- If there is one owner for all, no key is there twice.
--
-- Only the locks are declared in KEYS. Their other keys are in the same slot,
-- and mostly do not exist, for which Cluster would turn away every script for
-- as long as the slot is moving.

local call, try, find = redis.call, redis.pcall, string.find
local n = #KEYS

-- unwanted reports whether none of the keys exists, and none of their queues.
local function unwanted()
  return try('EXISTS', KEYS[1], unpack(ARGV, 2, n + 1)) == 0 and (n == 1 or try('EXISTS', unpack(KEYS, 2)) == 0)
end

-- The first key that each.lua has left to do.
local first = 1
