-- Stores the tombstone ARGV[1] under KEYS[1] for ARGV[2] milliseconds. A full server still
-- renews locks, and lets a script write only after a deletion.
redis.call('DEL', KEYS[1])
return redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
