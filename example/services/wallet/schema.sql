CREATE TABLE IF NOT EXISTS wallets (
    id    text PRIMARY KEY,
    cents bigint NOT NULL
);

INSERT INTO wallets VALUES ('ann', 1000) ON CONFLICT DO NOTHING;
