-- Tries what the Store's scripts do, and changes nothing. The key's fence counter
-- is in the owner's place. The reply is the commands that were refused, the other
-- keys that were, and the key's two channels in Redisson.

--include args
--include channel

-- Any other error comes after the ACL has let the command through.
local function refused(...)
  local reply = try(...)
  local err = type(reply) == 'table' and reply.err or ''
  return find(err, 'user executing') or find(err, 'ACL') or find(err, 'NOPERM') or find(err, '[Uu]nknown') or find(err, 'not allowed')
end

local key, commands, keys = KEYS[1], {}, {}
for _, command in ipairs({
  { 'DEL', key }, { 'EXISTS', key }, { 'PEXPIRE', key, '1' }, { 'PTTL', key }, { 'TIME' },
  { 'GET', key }, { 'SET', key, 'x', 'XX', 'PX', '1' },
  { 'HDEL', key, 'x' }, { 'HGETALL', key }, { 'HLEN', key }, { 'HMGET', key, 'x' }, { 'HRANDFIELD', key, '1' },
  { 'HSET', key, 'x', 'x', 'x' }, -- a value short, so as to create nothing
  { 'ZADD', key, 'XX', '0', 'x' }, { 'ZRANGEBYSCORE', key, '0', '0' }, { 'ZREM', key, 'x' }, { 'ZSCORE', key, 'x' },
}) do
  commands[#commands + 1] = refused(unpack(command)) and command[1] or nil
end
for _, name in ipairs({ ARGV[2], ARGV[3] .. ':reader', ARGV[4] }) do
  keys[#keys + 1] = refused('SET', name, 'x', 'XX', 'GET', 'PX', '1') and name or nil
end
return { table.concat(commands, ' '), table.concat(keys, ', '), release_channel(key, false), release_channel(key, true) }
