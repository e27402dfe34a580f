-- Applies one step to each key. ARGV holds four values for each: the step's letter, the
-- lease and the key's lifetime in milliseconds, and its data.
--
-- A record is one string: the format (1 byte), the owner (16) and the fingerprint (32), then
--   'r', the caller's key, and the end of the lease (15 digits, Unix milliseconds); or
--   'd' and the outcome.
--
-- The reply is the time, and then for each step 1 if it made its change, or else the record
-- that is there, 0 if there is none, or an error.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local call, sub = redis.call, string.sub

local ends = {}
local function leaseEnd(lease)
  ends[lease] = ends[lease] or string.format('%015d', now + lease)
  return ends[lease]
end

local function unfinished(record) return record and sub(record, 50, 50) == 'r' end

local function unknown(record) return unfinished(record) and tonumber(sub(record, -15)) <= now end

-- owner is the format and the owner token, and may go on.
local function held(record, owner) return unfinished(record) and sub(record, 1, 17) == sub(owner, 1, 17) end

local steps = {}

-- Claim. The data is the record without the end of its lease.
function steps.c(key, lease, lifetime, data)
  local old = redis.pcall('SET', key, data .. leaseEnd(lease), 'NX', 'GET', 'PX', lifetime)
  if type(old) == 'table' then -- A server that refuses writes can still replay.
    return call('GET', key) or old
  end
  return old or 1
end

-- Claim, or take over.
function steps.t(key, lease, lifetime, data)
  local old = call('GET', key)
  if old and not (unknown(old) and sub(old, 1, 1) == sub(data, 1, 1) and sub(old, 18, 49) == sub(data, 18, 49)) then
    return old
  end
  call('SET', key, data .. leaseEnd(lease), 'PX', lifetime)
  return 1
end

-- Renew.
function steps.n(key, lease, lifetime, owner)
  local old = call('GET', key)
  if not held(old, owner) then return old end
  call('SET', key, sub(old, 1, -16) .. leaseEnd(lease), 'PX', lifetime)
  return 1
end

-- Complete. The data is the format, the owner and the outcome.
function steps.d(key, _, lifetime, data)
  local old = call('GET', key)
  if not held(old, data) then return old end
  call('SET', key, sub(old, 1, 49) .. 'd' .. sub(data, 18), 'PX', lifetime)
  return 1
end

-- Release.
function steps.r(key, _, _, owner)
  local old = call('GET', key)
  if not held(old, owner) then return old end
  return call('DEL', key)
end

-- Forget.
function steps.f(key) return call('DEL', key) end

-- Get.
function steps.g(key) return call('GET', key) end

-- Get, if the record is unknown. It reads no outcome.
function steps.u(key)
  local record = unfinished(call('GETRANGE', key, 0, 49)) and call('GET', key)
  return unknown(record) and record
end

local reply = { now }
for i, key in ipairs(KEYS) do
  local ok, answer = pcall(steps[ARGV[4 * i - 3]], key, ARGV[4 * i - 2], ARGV[4 * i - 1], ARGV[4 * i])
  if not ok and type(answer) ~= 'table' then answer = { err = tostring(answer) } end
  reply[i + 1] = answer or 0
end
return reply
