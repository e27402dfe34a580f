-- Runs a batch of takes and refunds, all at one instant of the server's clock. KEYS are the
-- buckets. script.go has the layout of ARGV[1] and of the reply. Numbers travel as packed doubles,
-- because Lua keeps only 14 digits when it turns one into text.
--
-- The rules are those of the buckets in memory (see state.go in package limiter), but a bucket is
-- stored as the tokens missing at some time, not as the time at which it is full. Tokens mean the
-- same under any limit. Also, adding a fast rule's tiny cost to the microseconds since 1970 would
-- be lost in a double's rounding.
--
-- The fields of a stored bucket are, in order:
--   writtenAt     when it was stored; times are in microseconds
--   rate, burst   the limit that it was stored under; rates are in tokens a microsecond
--   debt          the tokens missing from a full bucket
--   hinted        the end of the line of refused callers: what debt would be if every caller with
--                 a turn had been served; 0 if there is no line
--   lateHinted    the end of a second line, for callers whose deadline passes before their turn
--   receiptsFrom  when it was last full or changed its limit; earlier takes get no refund
--   refunded      the tokens given back since receiptsFrom
--   expiresAt     when its key expires
local BUCKET = '<ddddddddd'
local DONE, TURN, NO_TURN = 0, 1, 2
local call, pack, unpack = redis.call, struct.pack, struct.unpack
local min, max, ceil = math.min, math.max, math.ceil

local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local input = ARGV[1]
local maxHint, noShow, lateness, pos = unpack('<ddd', input)
local reply, replies = { pack('<d', now) }, 1

for k = 1, #KEYS do
  local rate, burst, limitAge, steps
  rate, burst, limitAge, steps, pos = unpack('<dddd', input, pos)
  -- The lines are dropped once the bucket has been full for as long as it takes to earn this many
  -- tokens. By then a token has gone unclaimed for noShow, so nobody is coming back.
  local lineTimeout = max(0, 1 + noShow * rate - burst)
  local debt, hinted, lateHinted, receiptsFrom, refunded, expiresAt = 0, 0, 0, now, 0, 0

  local stored = call('GET', KEYS[k])
  if stored then
    local writtenAt, oldRate, oldBurst
    writtenAt, oldRate, oldBurst, debt, hinted, lateHinted, receiptsFrom, refunded, expiresAt = unpack(BUCKET, stored)
    local elapsed = max(0, now - writtenAt) -- The wall clock can step back.
    local earned = elapsed * rate
    if rate ~= oldRate or burst ~= oldBurst then
      -- The limit has changed, and the sender has had the new one for limitAge. Refill at the old
      -- rate until then, keep the tokens up to the new burst, and refill at the new rate since.
      local recent = min(elapsed, limitAge)
      local carried = max(0, max(0, debt - (elapsed - recent) * oldRate) + (burst - oldBurst))
      earned = debt - carried + recent * rate
      receiptsFrom, refunded = now, 0
    end
    if earned >= debt + lineTimeout then
      hinted, lateHinted = 0, 0
    end
    debt = debt - earned
    if hinted > 0 then
      hinted, lateHinted = max(0, hinted - earned), max(0, lateHinted - earned)
    end
    if debt <= 0 then
      debt, receiptsFrom, refunded = 0, now, 0
    end
  end

  for _ = 1, steps do
    local cost, patience, takenAt, mark
    cost, patience, takenAt, mark, pos = unpack('<dddd', input, pos)
    -- The take fits if debt is at most maxDebt.
    local maxDebt, answer, value = burst - cost, DONE, 0
    if takenAt > 0 then
      -- A refund. It must not leave the bucket fuller than it would be without the take. Two
      -- amounts are safe, and the larger is used: the cost less the refill since the take, and the
      -- debt just after the take less the refill and the refunds since.
      if takenAt >= receiptsFrom then
        local earned = max(0, now - takenAt) * rate
        local back = min(debt, cost, max(0, cost - earned, mark - refunded - earned))
        debt, refunded = debt - back, refunded + back
      end
    elseif debt <= maxDebt then
      -- An admitted take. Its value comes back as mark if it is refunded.
      debt = debt + cost
      value = debt + refunded
    elseif patience < 0 then
      -- A refused take of a report-only rule. Nobody will come back, so it joins no line.
      answer = NO_TURN
    else
      -- A refused take joins the first line if its turn comes before its deadline, or else the
      -- second line, unless that is full too. If the burst is too small to save the refill while
      -- a caller is late, turns are spaced a little further apart than the cost.
      local step = cost + min(cost / 4, max(0, lateness * rate - maxDebt))
      local turn = max(hinted, debt)
      answer = TURN
      if turn <= maxDebt + min(patience, maxHint) * rate then
        hinted = turn + step
      else
        hinted, turn = turn, max(lateHinted, turn)
        if turn <= maxDebt + maxHint * rate then
          lateHinted = turn + step
        else
          answer, turn = NO_TURN, debt
        end
      end
      value = ceil((turn - maxDebt) / rate)
    end
    replies = replies + 1
    reply[replies] = pack('<Bd', answer, value)
  end

  -- A missing key reads as a full bucket with no line, so the key can expire once that is true.
  -- The expiry never moves earlier. Otherwise, during a roll-out, a replica with a smaller burst
  -- could expire a bucket that one with a larger burst had drained, and so refill it.
  -- Redis counts a TTL from a whole millisecond, so one more is added.
  expiresAt = max(expiresAt, now + (hinted > 0 and debt + lineTimeout or debt) / rate)
  local ttl = ceil((expiresAt - now) / 1000) + 1
  call('SET', KEYS[k], pack(BUCKET, now, rate, burst, debt, hinted, lateHinted, receiptsFrom, refunded, expiresAt), 'PX', string.format('%d', ttl))
end
return table.concat(reply)
