-- Fencing tokens. A token is the last one plus 1, or the server's time in
-- microseconds if that is larger. So the counter need only live until the clock
-- has passed it, and a while longer in case the clock is set back.

local function spell(number)
  return string.format('%.0f', number)
end

-- fence raises a key's counter to the token given, or to a new one if that is 0,
-- and returns it. Mostly that is the time, so it writes that while it reads.
local now_text
local function fence(key, counter)
  local GRACE_MS = '600000'
  if cluster ~= '' then
    count_settled(key, counter)
  end
  now_text = now_text or spell(micros())
  local last, floor = tonumber(call('SET', counter, now_text, 'PX', GRACE_MS, 'GET')) or 0, tonumber(token)
  local raised = floor > 0 and math.max(last, floor) or math.max(last + 1, micros())
  if raised ~= micros() then
    call('SET', counter, spell(raised), 'PX', int(math.max(raised - micros(), 0) / 1000 + GRACE_MS))
  end
  return raised
end
