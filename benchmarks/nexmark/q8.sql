SELECT DISTINCT person.id, name, time_bucket(INTERVAL 10 SECOND, person.ts) AS began
FROM person JOIN auction ON person.id = seller
WHERE began = time_bucket(INTERVAL 10 SECOND, auction.ts)
