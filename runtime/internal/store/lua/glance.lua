-- Returns the fields of INFO that ARGV names, each after its section.
local reply = ''
for i = 1, #ARGV, 2 do
  local info = redis.call('INFO', ARGV[i])
  local at = string.find(info, '\n' .. ARGV[i + 1] .. ':', 1, true)
  reply = reply .. (at and string.match(info, '^\n[^\r\n]*', at) or '')
end
return reply
