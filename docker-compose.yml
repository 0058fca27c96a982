# Set KILEDGER_ORIGIN, POSTGRES_PASSWORD, SERVICE_PASSWORD and STORE_PASSWORD in .env first. See docs/operations.md.
services:
  db:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_DB: kiledger
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set a password for the database owner}
      POSTGRES_INITDB_ARGS: --data-checksums
      SERVICE_PASSWORD: ${SERVICE_PASSWORD:?set a password for the service role}
    volumes:
      - database:/var/lib/postgresql/data
      - ./deploy/service-role.sql:/docker-entrypoint-initdb.d/service-role.sql:ro
    healthcheck:
      # Over TCP, because the image's first-run server listens only on its socket.
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "postgres"]
      interval: 2s
      retries: 30

  # The artifacts, in an S3 server that only the ledger can reach. Any other S3 service will do in its place.
  store:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: ["server", "-s3", "-dir=/data", "-ip=127.0.0.1", "-s3.ip.bind=0.0.0.0", "-master.telemetry=false"]
    environment:
      AWS_ACCESS_KEY_ID: kiledger
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?set a password for the artifact store}
    volumes:
      - artifacts:/data
    healthcheck:
      # This also creates the bucket, which is safe to repeat.
      test: ["CMD-SHELL", "echo 's3.bucket.create -name artifacts' | weed shell -master 127.0.0.1:9333"]
      interval: 30s

  # Runs once at each `up`, as the owner: creates the ledger or migrates it.
  init:
    build: .
    command: ["sh", "-c", "kiledger init --exist-ok --policy v3 && kiledger migrate --service-role kiledger_service"]
    environment:
      KILEDGER_ORIGIN: ${KILEDGER_ORIGIN:?name the ledger, for example ledger.example.org}
      KILEDGER_DATABASE_URL: postgresql://postgres@db:5432/kiledger
      PGPASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - data:/data
    depends_on:
      db:
        condition: service_healthy

  ledger:
    build: .
    restart: unless-stopped
    command: ["kiledger", "serve", "--host", "0.0.0.0"]
    environment:
      KILEDGER_DATABASE_URL: postgresql://kiledger_service@db:5432/kiledger
      PGPASSWORD: ${SERVICE_PASSWORD}
      KILEDGER_ARTIFACTS: s3://artifacts
      AWS_ENDPOINT_URL: http://store:8333
      AWS_ACCESS_KEY_ID: kiledger
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD}
      KILEDGER_WORKERS: ${KILEDGER_WORKERS:-2}
      KILEDGER_TRUSTED_PROXIES: ${KILEDGER_TRUSTED_PROXIES:-}
      KILEDGER_PUBLIC_URL: ${KILEDGER_PUBLIC_URL:-}
    ports:
      - "127.0.0.1:8000:8000"
    volumes:
      - data:/data
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz', timeout=4)"]
      interval: 10s
      timeout: 5s
      start_period: 20s
    depends_on:
      init:
        condition: service_completed_successfully

volumes:
  artifacts:
  database:
  data:
