-- The role that `kiledger serve` connects as. It owns nothing; `kiledger migrate --service-role` grants it its rights.
\getenv password SERVICE_PASSWORD
CREATE ROLE kiledger_service LOGIN PASSWORD :'password';
