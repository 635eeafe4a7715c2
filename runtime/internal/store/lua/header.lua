-- ARGV[1] has these fields, joined by commas:
--
--   verb      acquire, renew, check, release, done, yield or tell
--   mode      x (exclusive), r or w
--   lease     in milliseconds
--   keep      how many milliseconds a released key stays taken, or done
--   manner    of an acquire: queue, polite or barge; of a release, quiet if it is
--             cheaper to look for listeners than to announce each key
--   token     empty; or 0 for a new fencing token; or a token to record
--   ticket    a waiter's rank in the queue, or empty for the server's time
--   cluster   empty, or where a Cluster announces releases: shard or everywhere

local verb, mode, lease, keep, manner, token, ticket, cluster =
  string.match(ARGV[1], '^(%l+),(%l),(%d+),(%d+),(%l*),(%d*),(%d*),(%l*)$')
local owners = (mode == 'r' or token ~= '' or verb == 'tell') and 2 * n + 1 or n + 1
local one_owner = #ARGV == owners + 1
