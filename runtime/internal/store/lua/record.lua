-- Replaces a master's record, unless it has changed since it was read. So a write
-- that the network has delayed cannot undo its Locker's next. ARGV has what was read,
-- the new record and its expiry.
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then
  return 0
end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
