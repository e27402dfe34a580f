-- Sets time limits, and a commit that waits for the disk, for this transaction alone.
-- tcp_user_timeout frees the locks of a client that has stopped reading. statement_timeout does not.
SELECT set_config('statement_timeout', '4s', true), set_config('tcp_user_timeout', '4s', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)
