#!lua flags=allow-oom
-- Applies one kind of step to each key. ARGV holds the step's letter and the keys' new lifetime
-- in milliseconds, and then for each key the format and owner, and the rest of its new record.
-- A server at maxmemory refuses new claims, which are a plain SET, but still runs these.
--
-- A record is one string: the format (1 byte), the owner (16) and the fingerprint (32), then
--   'r', the caller's key, and the TTL (15 digits, milliseconds); or
--   'd' and the outcome.
-- An unfinished record expires one TTL after its lease ends, so its lease is live while it
-- has more than its TTL to live. That lets a claim use the server's clock without a script.
--
-- The answer to a step is 1 if it made its change. Otherwise it is 0 if there is no record,
-- a done record, an unfinished record with the milliseconds left of its lease, or an error.

local call, sub, byte = redis.call, string.sub, string.byte
local step, lifetime = ARGV[1], ARGV[2]

local function unfinished(record) return record and byte(record, 50) == 114 end

local function leaseLeft(key, record) return call('PTTL', key) - (tonumber(sub(record, -15)) or 0) end

local function apply(key, owner, rest)
  if step == 'f' then return call('DEL', key) end -- Forget.
  if step == 'u' and not unfinished(call('GETRANGE', key, 0, 49)) then return 0 end -- Get, unless done.

  local old = call('GET', key)
  local open = unfinished(old)
  local new
  if step == 't' then -- Claim, or take over.
    if not old or open and byte(old) == byte(owner) and sub(old, 18, 49) == sub(rest, 1, 32) and leaseLeft(key, old) <= 0 then
      new = owner .. rest
    end
  elseif open and sub(old, 1, 17) == owner then
    if step == 'd' then new = sub(old, 1, 49) .. rest end -- Complete.
    if step == 'n' then new = sub(old, 1, -16) .. rest end -- Renew.
    if step == 'r' then return call('DEL', key) end -- Release.
  end

  if new then
    call('SET', key, new, 'PX', lifetime)
    return 1
  end
  return open and { old, leaseLeft(key, old) } or old or 0
end

local answers, args = {}, ARGV
for i, key in ipairs(KEYS) do
  local ok, answer = pcall(apply, key, args[2 * i + 1], args[2 * i + 2])
  if not ok and type(answer) ~= 'table' then answer = { err = tostring(answer) } end
  answers[i] = answer
end
return answers
