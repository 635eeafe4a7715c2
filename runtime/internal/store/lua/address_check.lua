-- Shares address checks among Lockers. KEYS[1] stores the time at which a check was last
-- allowed, the time at which the latest successful one began, and the master's run ID.
-- Times are microseconds on the server's clock.
--
-- ARGV has the run ID, the key's TTL in milliseconds, the least interval between two checks,
-- and the start time of a check that has succeeded, or 0 for a poll. The reply is 1 if the
-- caller may check now, and the age of the latest successful check, or -1.
local key, run_id, ttl_ms = KEYS[1], ARGV[1], ARGV[2]
local interval, reported_at = tonumber(ARGV[3]), tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local allowed_at, verified_at, stored_run_id = string.match(redis.call('GET', key) or '', '^(%d+) (%d+) (.*)$')
allowed_at, verified_at = tonumber(allowed_at), tonumber(verified_at)
if stored_run_id ~= run_id or allowed_at > now or verified_at > now then
  -- The value is of another master, or the clock was set back.
  allowed_at, verified_at = 0, 0
end

local is_allowed = reported_at == 0 and now - allowed_at >= interval
if is_allowed then
  allowed_at = now
end
local is_newer = reported_at > verified_at and reported_at <= now
if is_newer then
  verified_at = reported_at
end
if is_allowed or is_newer then
  redis.call('DEL', key) -- a full server lets a script write only after a deletion
  redis.call('SET', key, string.format('%.0f %.0f ', allowed_at, verified_at) .. run_id, 'PX', ttl_ms)
end
return { is_allowed and 1 or 0, verified_at > 0 and now - verified_at or -1 }
