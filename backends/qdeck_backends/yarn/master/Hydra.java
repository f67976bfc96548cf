import java.io.BufferedInputStream;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;

/** MPICH's mpiexec, told to print its proxies' commands instead of starting them. */
final class Hydra {
  static final long START_MILLIS = 120_000;
  /** The status with which container.sh says that its proxy failed, and none of its own ranks. */
  static final int PROXY_FAILED = 250;

  private static final String LAUNCH = "HYDRA_LAUNCH: ";

  private final List<String> proxies = new CopyOnWriteArrayList<>();
  private final String logs = System.getenv("QDECK_LOGS");
  private final Process process;
  private final Thread copier = new Thread(this::copyOutput);

  Hydra(List<String> hosts, int ranksEach) throws IOException {
    Files.write(Paths.get("hosts"), hosts.stream().map(host -> host + ":" + ranksEach).collect(Collectors.toList()));
    process = new ProcessBuilder("bash", "qdeck/mpiexec.sh", "" + hosts.size() * ranksEach)
        .redirectInput(new File("/dev/null"))
        .redirectError(ProcessBuilder.Redirect.appendTo(new File(logs, "stderr")))
        .start();
    copier.start();
  }

  /** The commands printed so far, in the order of the hosts. */
  List<String> proxies() {
    return new ArrayList<>(proxies);
  }

  boolean isAlive() {
    return process.isAlive();
  }

  /** Ends the remaining ranks. */
  void interrupt() {
    if (!process.isAlive()) {
      return;
    }
    // Process.destroy would close the pipe, and lose the ranks' last words.
    try {
      new ProcessBuilder("bash", "-c", "kill $(<mpiexec.pid)").start();
    } catch (IOException error) {
      process.destroy();
    }
  }

  /** Its exit status, once the last output is written. */
  int finish() throws InterruptedException {
    if (!process.waitFor(10, TimeUnit.SECONDS)) {
      process.destroyForcibly();
    }
    copier.join(10_000);
    return process.waitFor();
  }

  private void copyOutput() {
    try (InputStream from = new BufferedInputStream(process.getInputStream());
        OutputStream to = new FileOutputStream(new File(logs, "stdout"), true)) {
      for (String line = readLine(from); line != null && !line.equals("HYDRA_LAUNCH_END"); line = readLine(from)) {
        if (line.startsWith(LAUNCH)) {
          proxies.add(line.substring(LAUNCH.length()));
        }
      }
      byte[] buffer = new byte[65536];
      for (int size = from.read(buffer); size >= 0; size = from.read(buffer)) {
        to.write(buffer, 0, size);
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static String readLine(InputStream from) throws IOException {
    ByteArrayOutputStream line = new ByteArrayOutputStream();
    for (int next = from.read(); next != '\n'; next = from.read()) {
      if (next < 0) {
        return null;
      }
      line.write(next);
    }
    return line.toString("UTF-8");
  }
}
