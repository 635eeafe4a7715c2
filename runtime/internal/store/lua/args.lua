-- Every script begins here. One call does the same thing to each of KEYS, and
-- ARGV[1] says what, in fields joined by commas:
--
--   verb      acquire, renew, check, release, done, yield or tell
--   mode      x (exclusive), r or w
--   lease     in milliseconds
--   keep      how many milliseconds a released key stays taken, or done
--   manner    of an acquire: queue, polite or barge
--   token     empty; or 0 for a new fencing token; or a token to record
--   ticket    a waiter's rank in the queue, or empty for the server's time
--   cluster   empty, or where a Cluster announces releases: shard or everywhere
--
-- Three lists follow, in the order of KEYS: the names of the queues; one more
-- text for each key if it needs one (see extra in helpers.lua); and the owners.
-- If there is one owner for all, no key is there twice.
--
-- Only the locks are declared in KEYS. Their other keys are in the same slot,
-- and mostly do not exist, for which Cluster would turn away every script for
-- as long as the slot is moving.

local call, try, find = redis.call, redis.pcall, string.find
local verb, mode, lease, keep, manner, token, ticket, cluster =
  string.match(ARGV[1], '^(%l+),(%l),(%d+),(%d+),(%l*),(%d*),(%d*),(%l*)$')
local n = #KEYS
local owners = (mode == 'r' or token ~= '' or verb == 'tell') and 2 * n + 1 or n + 1
local one_owner = #ARGV == owners + 1

-- unwanted reports whether none of the keys exists, and none of their queues.
local function unwanted()
  return try('EXISTS', KEYS[1], unpack(ARGV, 2, n + 1)) == 0 and (n == 1 or try('EXISTS', unpack(KEYS, 2)) == 0)
end

-- The first key that each.lua has left to do.
local first = 1
