-- Who sells in one category in three states?
CREATE STREAM q3 AS
  SELECT p.name AS name, city, state, a.id AS id
  FROM auction a JOIN person p WITHIN UNBOUNDED ON a.seller = p.id
  WHERE category = 10 AND state IN ('OR', 'ID', 'CA');
