-- PostgreSQL's side: two tables, and a few rows.
CREATE TABLE users (id int PRIMARY KEY, region text NOT NULL);
CREATE TABLE orders (
  id bigint PRIMARY KEY,
  user_id int NOT NULL,
  total numeric(10, 2) NOT NULL,
  placed timestamptz NOT NULL DEFAULT now()
);
INSERT INTO users VALUES (1, 'north'), (2, 'south');
INSERT INTO orders (id, user_id, total) VALUES (10, 1, 19.99), (11, 1, 5.50), (12, 2, 120.25);
