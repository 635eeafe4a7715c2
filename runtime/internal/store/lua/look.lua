-- Tells a lock from an application's data under the same name.

-- What a key can hold, from harmless to certainly data: nothing; a mode alone;
-- our holders; Redisson's; counts under names that are no owner's; a string,
-- which other libraries lock with; anything else.
local FREE, BARE, OURS, REDISSON, COUNTS, STRING, OTHER = 0, 1, 2, 3, 4, 5, 6

local FEW = 16 -- the sample, which look spells as text to save Redis the conversion

local function kind_of(name, value)
  if name == 'mode' and (value == 'read' or value == 'write') then
    return BARE
  elseif find(name, '^lg%d+:[^:]+:') then
    return OURS
  elseif not find(value, '^%d+$') then
    return OTHER
  end
  return find(name, '^%x+%-%x+%-%x+%-%x+%-%x+:%-?%d+') and REDISSON or COUNTS
end

-- look returns what a key holds, whether it has the given field, its mode,
-- whether it is marked done, and how many fields it saw. It judges a large hash by a sample.
local function look(key, field)
  local fields = on_hash('HRANDFIELD', key, '16', 'WITHVALUES')
  if not fields then
    return type(try('GET', key)) == 'string' and STRING or OTHER
  end
  local kind, mine, its_mode, done = FREE, false, nil, nil
  for i = 1, #fields, 2 do
    local name = fields[i]
    local its_kind = name == field and OURS or kind_of(name, fields[i + 1])
    kind, mine = its_kind > kind and its_kind or kind, mine or name == field
    its_mode = name == 'mode' and fields[i + 1] or its_mode
    done = done or its_kind == OURS and find(name, ':done', -11, true) and find(name, '@[^:]*:done')
  end
  if #fields == 2 * FEW then
    mine, its_mode = unpack(call('HMGET', key, field, 'mode'))
  end
  return kind, mine, its_mode, done, #fields / 2
end
