-- The bids whose channel has a number, from its name or from the URL.
CREATE STREAM q21 AS
  SELECT * FROM (
    SELECT auction, bidder, price, channel,
      CASE LCASE(channel)
        WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
        ELSE REGEXP_EXTRACT('[&?]channel_id=([^&]*)', url, 1)
      END AS channel_id
    FROM bid
  ) WHERE channel_id IS NOT NULL;
