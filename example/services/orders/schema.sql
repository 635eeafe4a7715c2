CREATE TABLE IF NOT EXISTS stock (
    sku   text PRIMARY KEY,
    items integer NOT NULL
);

CREATE TABLE IF NOT EXISTS prices (
    sku   text PRIMARY KEY,
    cents bigint NOT NULL,
    fence bigint NOT NULL DEFAULT 0
);

CREATE TABLE IF NOT EXISTS orders (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sku     text NOT NULL,
    items   integer NOT NULL,
    sent_by text
);

INSERT INTO stock VALUES ('tea', 1000) ON CONFLICT DO NOTHING;
INSERT INTO prices VALUES ('tea', 400) ON CONFLICT DO NOTHING;
