# Set POSTGRES_PASSWORD (letters and digits) and API_TOKEN, and run `docker compose up --build`.
services:
  server:
    build:
      context: ../..
      dockerfile: examples/deployed/Dockerfile
    environment:
      DATABASE_URI: postgresql://postgres:${POSTGRES_PASSWORD:?}@postgres:5432/postgres
      API_TOKEN: ${API_TOKEN:?}
      N_JOBS_PER_WORKER: "50"
    ports:
      - 127.0.0.1:2024:2024
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    restart: unless-stopped
    # The server exits within its grace, which is 25 seconds, and 4 more.
    stop_grace_period: 30s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - threads:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "postgres"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  threads:
