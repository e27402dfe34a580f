-- For this transaction alone: a time limit, and a commit that waits for the disk.
SELECT set_config('statement_timeout', '4s', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)
