// Numbers as people read them. One that is unknown is a dash.

const known = (write) => (value) => (Number.isFinite(value) ? write(value) : "–");

export const number = known((value) => {
  const digits = value === 0 || value >= 99.95 ? 0 : 1;
  return value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
});

export const whole = known((value) => value.toLocaleString("en"));

export const figure = known((value) => String(Number(value.toPrecision(3))));

export const percent = known((share) => `${number(share * 100)}%`);

export const seconds = known((value) => (value < 0.9995 ? `${number(value * 1000)} ms` : `${number(value)} s`));

export const bytes = known((value) =>
  value < 2 ** 30 ? `${Math.round(value / 2 ** 20)} MiB` : `${number(value / 2 ** 30)} GiB`,
);

const UNITS = [["d", 86_400], ["h", 3600], ["min", 60], ["s", 1]];

export function since(time) {
  const elapsed = Math.max(Date.now() - new Date(time), 0) / 1000;
  const [unit, size] = UNITS.find(([, size]) => elapsed >= 2 * size) ?? UNITS.at(-1);
  return `${Math.floor(elapsed / size)} ${unit}`;
}

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
